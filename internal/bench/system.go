package bench

import (
	"context"
	"errors"
	"net/netip"
)

// ErrNoCalls is how a system that has no blocking calls refuses [Call].
var ErrNoCalls = errors.New("this system has no blocking calls")

// A System is something that carries requests and replies.
type System interface {
	// NewServer returns a server that is not listening yet.
	NewServer() (Server, error)
	// NewClient returns a client that has no conns yet.
	NewClient(w Workload) (Client, error)
}

// A Server answers each conn's requests, in order, through a [Responder].
type Server interface {
	// Listen starts to serve an address. It may be called more than once.
	Listen(addr string) (netip.AddrPort, error)
	// Close stops serving and frees everything.
	Close() error
}

// A Client makes the conns of one run.
type Client interface {
	// Dial opens a conn for flow. Each time a reply arrives, the conn passes
	// it to [Flow.Answered] and sends whatever [Flow.Next] then has. If the
	// conn breaks, it calls [Flow.Fail].
	Dial(ctx context.Context, addr string, flow *Flow) (Sender, error)
	// DialCaller opens a conn for blocking calls, or returns [ErrNoCalls].
	DialCaller(ctx context.Context, addr string) (Caller, error)
	// Describe fills in what only the system knows: its name, stack,
	// provider, options and reconnects. It is called before Close.
	Describe(r *Result)
	// Close closes every conn, and returns when none will touch its flow again.
	// Sends and calls in progress fail.
	Close() error
}

// A Sender sends the requests that no reply has prompted: Run's own questions,
// and the load of an open loop. One goroutine uses it at a time.
type Sender interface {
	// Send sends tag with its [Flow.Payload], and may wait for room. If more is
	// set, another Send follows at once, so this one need not be flushed.
	Send(tag Tag, more bool) error
}

// A Caller makes blocking calls, from many goroutines at once.
type Caller interface {
	// Call sends tag with its [Flow.Payload], and waits for the reply.
	Call(flow *Flow, tag Tag) (Tag, error)
}

// A callSlot is one window slot of a [Caller]: a goroutine that calls on behalf
// of a flow whose window is 1.
type callSlot struct {
	inbox chan Tag
	ended <-chan struct{}
}

func (s callSlot) Send(tag Tag, _ bool) error {
	select {
	case s.inbox <- tag:
		return nil
	case <-s.ended:
		return context.Canceled
	}
}

func (s callSlot) serve(caller Caller, flow *Flow) {
	for {
		select {
		case <-s.ended:
			return
		case tag := <-s.inbox:
			for more := true; more; tag, more = flow.Next() {
				reply, err := call(caller, flow, tag)
				if err != nil {
					flow.Fail(err)
					return
				}
				flow.Answered(reply)
				flow.think()
			}
		}
	}
}

// call answers the probes that mark a phase itself, since a caller has nothing else
// in flight to wait for. From hundreds of callers they would be a load of their own,
// which would count most against the slowest system.
func call(caller Caller, flow *Flow, tag Tag) (Tag, error) {
	if tag == probeBegin || tag == probeEnd {
		return tag, nil
	}
	return caller.Call(flow, tag)
}
