package grpcmsgr

import (
	"context"
	"maps"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// callCredentials are the per-RPC credentials of one RPC.
type callCredentials struct {
	ofClient []credentials.PerRPCCredentials
	ofCall   credentials.PerRPCCredentials
}

func (c callCredentials) isEmpty() bool { return len(c.ofClient) == 0 && c.ofCall == nil }

// fetch returns the client's values of each key, and then the call's. The order matters, since
// servers take a key's first value. The context has a credentials.RequestInfo.
func (c callCredentials) fetch(ctx context.Context, audience string) (metadata.MD, error) {
	md := metadata.MD{}
	for _, source := range c.ofClient {
		more, err := fetchFrom(ctx, source, audience, codes.Unauthenticated)
		if err != nil {
			return nil, err
		}
		maps.Copy(md, more)
	}
	if c.ofCall == nil {
		return md, nil
	}
	more, err := fetchFrom(ctx, c.ofCall, audience, codes.Internal)
	return metadata.Join(md, more), err
}

// fetchFrom gives the usual code to an error that has no status.
func fetchFrom(ctx context.Context, source credentials.PerRPCCredentials, audience string, usual codes.Code) (metadata.MD, error) {
	request, _ := credentials.RequestInfoFromContext(ctx)
	if source.RequireTransportSecurity() && !isEncrypted(request.AuthInfo) {
		return nil, status.Error(codes.Unauthenticated, "grpcmsgr: these credentials need an encrypted conn: set msgr.Config.Auth")
	}
	pairs, err := source.GetRequestMetadata(ctx, audience)
	if err == nil {
		md := metadata.New(pairs)
		return md, checkMetadata(md)
	}
	s, hasStatus := status.FromError(err)
	switch {
	case !hasStatus:
	case isForHandlersOnly(s.Code()):
		usual = codes.Internal
	default:
		return nil, err
	}
	return nil, status.Errorf(usual, "grpcmsgr: getting the call's credentials: %v", err)
}

// isForHandlersOnly is true of the codes that a caller would take as news of its own request,
// such as that an object is not there.
func isForHandlersOnly(code codes.Code) bool {
	switch code {
	case codes.OK, codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.FailedPrecondition, codes.Aborted, codes.OutOfRange, codes.DataLoss:
		return true
	default:
		return false
	}
}

func isEncrypted(info credentials.AuthInfo) bool {
	return credentials.CheckSecurityLevel(info, credentials.PrivacyAndIntegrity) == nil
}

// audienceOf names a method's service as grpc-go does. Tokens such as JWTs are made out to it.
func audienceOf(authority, method string) string {
	return "https://" + strings.TrimSuffix(authority, ":443") + method[:max(0, strings.LastIndexByte(method, '/'))]
}
