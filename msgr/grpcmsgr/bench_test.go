package grpcmsgr_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "google.golang.org/grpc/interop/grpc_testing"
)

// These have both ends in one process, and are for counting allocations and instructions.
// bench/peers measures rates.

func BenchmarkUnary(b *testing.B) {
	for name, callers := range map[string]int{"1": 1, "64": 64} {
		b.Run(name, func(b *testing.B) {
			client := pb.NewTestServiceClient(dial(b, serve(b, newServer(&service{}))))
			b.ReportAllocs()
			b.ResetTimer()
			var running sync.WaitGroup
			for range callers {
				running.Go(func() {
					r := &request{Payload: payload(64)}
					for range b.N / callers {
						ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
						_, err := client.UnaryCall(ctx, r)
						cancel()
						if err != nil {
							assert.NoError(b, err)
							return
						}
					}
				})
			}
			running.Wait()
		})
	}
}

func BenchmarkStream(b *testing.B) {
	const window = 64
	stream := openDuplex(b.Context(), b, dial(b, serve(b, newServer(&service{}))))
	r := &streamRequest{Payload: payload(64)}
	for range window {
		require.NoError(b, stream.Send(r))
	}
	b.ReportAllocs()
	for b.Loop() {
		_, err := stream.Recv()
		if err == nil {
			err = stream.Send(r)
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}
