package grpcmsgr

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

// These are the keys under which grpc-go looks for things in a context. Knowing them lets
// one context answer for all, and make each value only when it is asked for.
var (
	metadataKey    = keyOf(func(ctx context.Context) { metadata.FromIncomingContext(ctx) })
	peerKey        = keyOf(func(ctx context.Context) { peer.FromContext(ctx) })
	transportKey   = keyOf(func(ctx context.Context) { grpc.ServerTransportStreamFromContext(ctx) })
	requestInfoKey = keyOf(func(ctx context.Context) { credentials.RequestInfoFromContext(ctx) })
)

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
