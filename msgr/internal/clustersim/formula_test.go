package clustersim

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// These are the manual's figures, and so are not taken from the code.
const (
	recordBytes   = 384
	standingBytes = 16*kib + 32*recordBytes
)

// A use is the budgets that some traffic can reach: how many, and the sum of their limits as a
// multiple of the throttle.
type use struct {
	budgets int
	shares  float64
}

type levels struct{ receive, send use }

var allLevels = levels{receive: use{10, 2.25}, send: use{5, 2.25}}

// A formula is the manual's bound on a messenger's memory.
type formula struct {
	msgr.Config
	levels
	// largest is the size of the largest message.
	largest, conns int
}

func weight(t msgr.Throttle) int { return t.Bytes + recordBytes*t.Messages }

// budgeted is each budget's limit, half as much again, and one message; and the standing room of each conn.
func (f *formula) budgeted(u use, throttle msgr.Throttle) int {
	return int(1.5*u.shares*float64(throttle.Bytes)) + u.budgets*(f.largest+recordBytes+f.conns*standingBytes)
}

// writtenOff is what the budgets may have written off as stuck. Each loop may overshoot once.
func (f *formula) writtenOff() int {
	most := max(f.Send.Bytes, f.Receive.Bytes)
	return 4*most + f.Loops*(most/2+f.largest+recordBytes)
}

func (f *formula) received() int { return f.budgeted(f.receive, f.Receive) }

// queued has a message more for each of a conn's accounts that admits one alone.
func (f *formula) queued() int {
	return f.budgeted(f.send, f.Send) + f.conns*min(f.send.budgets, 4)*(f.largest+recordBytes)
}

func (f *formula) check(stats *msgr.Stats) error {
	received, queued := weight(stats.ReceiveQueue), weight(stats.SendQueue)
	if over := max(received-f.received(), 0) + max(queued-f.queued(), 0); over > f.writtenOff() {
		return fmt.Errorf("holds %d bytes received and %d to send, and the formula allows %d and %d, and %d written off",
			received, queued, f.received(), f.queued(), f.writtenOff())
	}
	return nil
}
