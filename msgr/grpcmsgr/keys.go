package grpcmsgr

import (
	"context"
	"reflect"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

// These are the keys under which grpc-go looks for things in a context. Knowing them lets
// one context answer for all, and make each value only when it is asked for.
var (
	metadataKey    = keyOf(func(ctx context.Context) { metadata.FromIncomingContext(ctx) })
	outgoingKey    = keyOf(func(ctx context.Context) { metadata.FromOutgoingContext(ctx) })
	peerKey        = keyOf(func(ctx context.Context) { peer.FromContext(ctx) })
	transportKey   = keyOf(func(ctx context.Context) { grpc.ServerTransportStreamFromContext(ctx) })
	requestInfoKey = keyOf(func(ctx context.Context) { credentials.RequestInfoFromContext(ctx) })
)

// isConnectionKey is true of the key under which grpc-go's authz interceptors look for the socket.
// No exported function asks for it, so it is known by name.
func isConnectionKey(key any) bool {
	t := reflect.TypeOf(key)
	return t != nil && t.Name() == "connectionKey" && strings.HasPrefix(t.PkgPath(), "google.golang.org/grpc/internal/")
}

// keyOf returns the key that lookUp asks a context for.
func keyOf(lookUp func(context.Context)) any {
	recorder := &keyRecorder{Context: context.Background()}
	lookUp(recorder)
	return recorder.key
}

type keyRecorder struct {
	context.Context
	key any
}

func (r *keyRecorder) Value(key any) any {
	r.key = key
	return nil
}
