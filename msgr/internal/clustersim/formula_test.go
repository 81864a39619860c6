package clustersim

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// These are the manual's figures, and so are not taken from the code.
const (
	recordBytes   = 384
	standingBytes = 16*kib + 32*recordBytes
	// socketBytes is what a socket encodes ahead.
	socketBytes = 256 * kib
)

// A use is the budgets that some traffic can reach: how many, and the sum of their limits as a
// multiple of the throttle.
type use struct {
	budgets int
	shares  float64
}

type uses struct{ receive, send, streams use }

// anyTraffic reaches ten levels and five accounts. Streams have one budget, with no slot.
var anyTraffic = uses{receive: use{10, 2.25}, send: use{5, 2.25}, streams: use{0, 1}}

// A formula is the manual's bound on a messenger's memory.
type formula struct {
	msgr.Config
	uses
	// largest is the size of the largest message.
	largest, conns int
}

func weight(t msgr.Throttle) int { return t.Bytes + recordBytes*t.Messages }

func (f *formula) message() int { return f.largest + recordBytes }

// budgets is what they may give out: each its limit, half as much again, and one message.
func (f *formula) budgets(u use, throttle msgr.Throttle) int {
	return int(1.5*u.shares*float64(throttle.Bytes)) + u.budgets*f.message()
}

// writtenOff is what they may have written off as stuck. Each loop may overshoot by one conn's share.
func (f *formula) writtenOff() int {
	most := max(f.Send.Bytes, f.Receive.Bytes)
	return 4*most + f.Loops*(most/2+f.message())
}

func (f *formula) budgeted() int {
	return f.budgets(f.receive, f.Receive) + f.budgets(f.send, f.Send) + f.budgets(f.streams, f.Receive) + f.writtenOff()
}

// unbudgeted is what the conns have whatever the budgets do: each window its standing room, and each
// account one message.
func (f *formula) unbudgeted() int {
	return f.conns * (f.receive.budgets*standingBytes + f.send.budgets*(standingBytes+f.message()))
}

func (f *formula) check(stats *msgr.Stats) error {
	if stats.Budgeted > f.budgeted() {
		return fmt.Errorf("has given out %d bytes of room, and the formula allows %d", stats.Budgeted, f.budgeted())
	}
	if held, most := weight(stats.ReceiveQueue)+weight(stats.SendQueue), f.budgeted()+f.unbudgeted(); held > most {
		return fmt.Errorf("has %d bytes in its queues, and the formula allows %d", held, most)
	}
	return nil
}
