package overload

import (
	"context"
	"io"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// zeros is every payload.
var zeros = make([]byte, 64*mib)

// A system is the messenger or grpc-go, behind what the benchmarks need of both.
type system interface {
	start(b *testing.B, s service) node
}

var systems = map[string]system{
	"msgr": messengerSystem{stack: tcp.Stack{}},
	"grpc": grpcSystem{},
	// gRPC widens the windows of all a conn's streams together, up to 16 MiB each. With
	// thousands that nobody reads, that could take all of the machine's memory.
	"grpc-64k": grpcSystem{dialing: []grpc.DialOption{grpc.WithStaticStreamWindowSize(64 * kib)}},
}

// A service is a node's handlers. The zero service only replies.
type service struct {
	// limit is how many handlers run at once, and zero means 256. On grpc-go, which has no
	// such thing, it is a semaphore that streams do without.
	limit int
	// work, unless nil, comes before each reply.
	work   func(ctx context.Context, r request) error
	stream func(ctx context.Context, s stream) error
}

const defaultLimit = 256

// taking is the work of a disk.
func taking(d time.Duration) func(context.Context, request) error {
	return func(ctx context.Context, _ request) error { return sleep(ctx, d) }
}

// A node is what one daemon or client has. It ends with its benchmark.
type node interface {
	listen() (addr string)
	// dial returns a conn that is shared with no other.
	dial(addr string) conn
}

func serve(b *testing.B, on system, s service) (addr string) { return on.start(b, s).listen() }

// dial returns the conn of a new client.
func dial(b *testing.B, on system, addr string) conn { return on.start(b, service{}).dial(addr) }

// A request has a payload of size bytes, and asks for a reply of replySize. grpc-go has no priorities.
type request struct {
	size, replySize int
	priority        msgr.Priority
}

type conn interface {
	call(ctx context.Context, r request) error
	// open returns a stream that ends with ctx.
	open(ctx context.Context) (stream, error)
}

type stream interface {
	io.Writer
	// receive returns the size of the next message.
	receive() (int, error)
	// finish is for the caller, and waits for the handler's result.
	finish() error
}

// pour writes messages of a size until that fails.
func pour(s stream, size int) (err error) {
	for err == nil {
		_, err = s.Write(zeros[:size])
	}
	return err
}

// drain counts a stream's bytes until it ends.
func drain(s stream, bytes *tally) error {
	for {
		n, err := s.receive()
		if err != nil {
			return unlessEOF(err)
		}
		bytes.Add(int64(n))
	}
}

func unlessEOF(err error) error {
	if err == io.EOF { //nolint:errorlint // Only io.EOF itself is a clean end.
		return nil
	}
	return err
}

// keepDownloading reads n streams, and counts their bytes.
func keepDownloading(b *testing.B, n int, c conn) *crew {
	return startCrew(b, n, func(ctx context.Context, bytes *tally) {
		if s, err := c.open(ctx); err == nil {
			_ = drain(s, bytes) // A failure shows in the rate.
		}
	})
}

// endless is the handler of a download that never ends.
func endless(_ context.Context, s stream) error { return pour(s, 256*kib) }
