package results

import "github.com/asyncmsgr/asyncmsgr/internal/bench"

// The works of the suite "services".
const (
	// Unary is a request with a payload, and an empty reply.
	Unary bench.Work = "unary"
	// Blocking is the same, with a handler that sleeps for a millisecond.
	Blocking bench.Work = "blocking"
	// Reading has the payload in the reply.
	Reading bench.Work = "read"
	// Streaming is one stream of messages, each of which is answered.
	Streaming bench.Work = "stream"
	// Replicated is a write to a primary, which writes to its replicas before it answers.
	Replicated bench.Work = "replicated"
)

// Works lists the works.
var Works = []bench.Work{Unary, Blocking, Reading, Streaming, Replicated}

// The cells of the suite "services".
var (
	UnaryOne        = serviceCell(Unary, 64, 1)
	UnaryMany       = serviceCell(Unary, 64, 64)
	BlockingFew     = serviceCell(Blocking, 64, 64)
	BlockingMany    = serviceCell(Blocking, 64, 512)
	ReadLarge       = serviceCell(Reading, 4*bench.MiB, 4)
	StreamSmall     = serviceCell(Streaming, 64, 64)
	ReplicatedPage  = serviceCell(Replicated, 4*bench.KiB, 64)
	ReplicatedLarge = serviceCell(Replicated, bench.MiB, 16)

	Services = []Cell{UnaryOne, UnaryMany, BlockingFew, BlockingMany, ReadLarge, StreamSmall, ReplicatedPage, ReplicatedLarge}
)

func serviceCell(work bench.Work, size bench.Size, window int) Cell {
	return Cell{Size: size, Window: window, Conns: 1, Work: work}
}

// DispatchOf returns how the client of a work takes its replies.
func DispatchOf(work bench.Work) bench.Dispatch {
	if work == Streaming {
		return bench.Queued
	}
	return bench.Call
}
