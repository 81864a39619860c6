package rdma

import "errors"

const (
	// floorCredits is the data credits that each end starts with, and keeps
	// however idle it is and however busy the other sockets are.
	floorCredits = 2
	// controlCredits is for sends that carry no data, and so never wait for the
	// reader. See mustSpeak for why there are three.
	controlCredits = 3
	// firstReceives is what an idle socket has posted.
	firstReceives = floorCredits + controlCredits
	// mostCredits is the most data credits that any end may grant.
	mostCredits = 1024
)

// flow is the flow control of one socket. It only counts.
//
// Each send costs a credit, and a credit stands for a posted receive, so no send
// ever finds the receiver not ready. A credit goes round:
//
//	granted --send arrives--> unread --drained--> vacant --posted--> owed
//	   ^                                                               |
//	   '------------------------- the next header ---------------------'
//
// Control credits skip "unread".
type flow struct {
	data, control credits

	// window is how many of our data credits are going round. It grows while the
	// peer runs low, and shrinks towards target as chunks are drained:
	// floor <= target <= window.
	floor, window, target int
	low                   bool // the peer has run low since we last looked
	active                bool // it has sent data since the last rebalancing

	runsDone int  // finished, and not yet told
	recall   bool // to be told
	surplus  int  // credits that the peer has recalled from us
}

type credits struct {
	held int // the peer's, for us to spend

	granted, vacant, owed int // ours
}

// newFlow returns the flow of a socket whose first receives are posted.
func newFlow() flow {
	return flow{
		data:    credits{held: floorCredits, granted: floorCredits},
		control: credits{held: controlCredits, granted: controlCredits},
		floor:   floorCredits,
		window:  floorCredits,
		target:  floorCredits,
	}
}

// granted is how many sends the peer may make without hearing from us.
func (f *flow) granted() int { return f.data.granted + f.control.granted }

func (f *flow) credits(k kind) *credits {
	if k.control() {
		return &f.control
	}
	return &f.data
}

// stamp pays for a send, and fills its header with all that we have to tell.
func (f *flow) stamp(h *header) {
	f.credits(h.kind).held--
	h.data, h.control, h.runsDone, h.recall = f.data.grant(), f.control.grant(), f.runsDone, f.recall
	f.runsDone, f.recall = 0, false
}

func (c *credits) grant() (n int) {
	n, c.granted, c.owed = c.owed, c.granted+c.owed, 0
	return n
}

// posted notes that n vacant receives have been refilled.
func (c *credits) posted(n int) { c.vacant, c.owed = c.vacant-n, c.owed+n }

// accept takes the header of a send that has arrived.
func (f *flow) accept(h *header) error {
	spent := f.credits(h.kind)
	spent.granted--
	f.data.held += h.data
	f.control.held += h.control
	switch {
	case spent.granted < 0:
		return errors.New("it sent without a credit")
	case f.data.held > mostCredits || f.control.held > controlCredits:
		return errors.New("it granted more credits than there are")
	case h.kind.control():
		f.control.vacant++
	case h.kind != kindSpent:
		f.active, f.low = true, f.low || f.peerIsLow()
	}
	if h.recall {
		f.surplus = max(f.data.held-floorCredits, 0)
	}
	return nil
}

func (f *flow) peerIsLow() bool { return f.data.granted < f.window/2 }

// drained notes that a data credit's chunk has been read, and reports whether
// that credit has left the window.
func (f *flow) drained() (shrunk bool) {
	if f.window > f.target {
		f.window--
		return true
	}
	f.data.vacant++
	return false
}

func (f *flow) grow(n int) {
	f.window += n
	f.target = f.window
	f.data.vacant += n
}

// hasNews reports whether the peer is waiting for something that no send of data
// has carried.
func (f *flow) hasNews() bool {
	return f.data.owed > 0 && f.peerIsLow() || f.runsDone > 0 || f.recall
}

// maySpeak reports whether a control credit may be spent. The last is only for a
// send that returns one, or both ends could be left with none.
func (f *flow) maySpeak() bool {
	return f.control.held > 1 || f.control.held == 1 && f.control.owed > 0
}

// mustSpeak reports whether the peer may be unable to speak until we do. That
// takes two of its sends and costs one of ours, so the chatter dies down.
func (f *flow) mustSpeak() bool { return f.control.owed >= controlCredits-1 }
