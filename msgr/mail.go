package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/insight"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// mail is what other goroutines leave for a conn's loop, beside the messages in its outbox. The
// conn's lock guards it.
type mail struct {
	// started are our new calls, and calls counts all that there have been, so that no TID is used twice.
	started  fairq.List[*call]
	nStarted int
	calls    uint64

	// released are the requests that the application has finished with.
	released      []*request
	releasedLoad  room.Load
	releasedCalls int

	// errands run once the messages that were queued before them have been given to the session.
	errands []func(now proto.Time)
}

func (m *mail) lastTID() TID { return TID(wire.FirstCallTID + m.calls) }

// startCall lists a call whose request is being queued, and returns its TID.
func (m *mail) startCall(k *call, request *Message, p *posting) TID {
	m.calls++
	m.nStarted++
	k.tid, k.priority, k.depth, k.messageType, k.deadline = m.lastTID(), p.priority, p.depth, request.Type, p.deadline
	k.failFast = request.FailFast
	if insight.IsRPC(request.Type) {
		k.front = append(k.front[:0], request.Front[:min(len(request.Front), insight.MaxName+1)]...)
	}
	if k.stream != nil {
		k.stream.tid, k.stream.priority = k.tid, k.priority
	}
	k.entry.Item = k
	m.started.Push(&k.entry)
	return k.tid
}

func (m *mail) takeStarted() fairq.List[*call] {
	m.nStarted = 0
	return m.started.Take()
}

func (m *mail) addReleased(r *request) {
	m.released, m.releasedLoad = append(m.released, r), m.releasedLoad.Plus(room.One(int(r.in.size)))
	if r.isCall {
		m.releasedCalls++
	}
}

// swapReleased returns the requests that have been released, and takes an empty list for the next.
func (m *mail) swapReleased(empty []*request) (released []*request) {
	released, m.released, m.releasedLoad, m.releasedCalls = m.released, empty, room.Load{}, 0
	return released
}
