package grpcmsgr

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const authorityKey = ":authority"

// isReserved is true of HTTP/2's own keys, which a program may set but cannot send. A proxy
// that passes on its incoming metadata relies on that.
func isReserved(key string) bool {
	switch key {
	case "content-type", "user-agent", "te", "grpc-encoding", "grpc-message", "grpc-message-type", "grpc-status", "grpc-timeout":
		return true
	}
	return strings.HasPrefix(key, ":")
}

func isBinary(key string) bool { return strings.HasSuffix(key, "-bin") }

// checkMetadata holds a program to gRPC's rules for keys and values.
func checkMetadata(md metadata.MD) error {
	for key, values := range md {
		if err := checkKey(key); err != nil {
			return err
		}
		if !isBinary(key) && slices.ContainsFunc(values, isUnprintable) {
			return status.Errorf(codes.Internal, "grpcmsgr: a value of the metadata %q is not printable ASCII, and the key does not end in -bin", key)
		}
	}
	return nil
}

func checkKey(key string) error {
	isStrange := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_' && r != '.'
	}
	if name := strings.TrimPrefix(key, ":"); name == "" || strings.ContainsFunc(name, isStrange) {
		return status.Errorf(codes.Internal, "grpcmsgr: the metadata key %q must be made of 0-9, a-z, '-', '_' and '.'", key)
	}
	return nil
}

func isUnprintable(value string) bool {
	return strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' })
}

// fitsHTTP2 is a looser rule, and all that grpc-go asks of a trailer or of grpc.SetHeader.
func fitsHTTP2(key string, values []string) bool {
	isUnfit := func(value string) bool { return !httpguts.ValidHeaderFieldValue(value) }
	return httpguts.ValidHeaderFieldName(key) && key == strings.ToLower(key) && (isBinary(key) || !slices.ContainsFunc(values, isUnfit))
}

// outgoingMetadata returns a copy of what a context has to send, or nil.
func outgoingMetadata(ctx context.Context) (metadata.MD, error) {
	md, found := metadata.FromOutgoingContext(ctx)
	if !found {
		return nil, nil
	}
	// That folded the keys' case, and kept one of any two that then met. So look at them as they were given.
	if given := reflect.ValueOf(ctx.Value(outgoingKey)).FieldByName("md"); given.Kind() == reflect.Map {
		for keys := given.MapRange(); keys.Next(); {
			if err := checkKey(keys.Key().String()); err != nil {
				return nil, err
			}
		}
	}
	if err := checkMetadata(md); err != nil {
		return nil, err
	}
	maps.DeleteFunc(md, func(key string, _ []string) bool { return isReserved(key) })
	return md, nil
}
