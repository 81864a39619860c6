package bench

import (
	"context"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/internal/bench/group"
)

// A packet is a request or a reply on a [wire].
type packet struct {
	tag     Tag
	payload []byte
}

// A mangler returns what arrives in place of a packet.
type mangler func(packet) []packet

// A wire is a system inside the process, with a fault in either direction.
type wire struct {
	group.Group
	requests, replies mangler
}

func (w *wire) NewServer() (Server, error)                         { return nil, ErrNoCalls }
func (w *wire) NewClient(Workload) (Client, error)                 { return w, nil }
func (w *wire) DialCaller(context.Context, string) (Caller, error) { return &wireCaller{}, nil }
func (w *wire) Describe(r *Result)                                 { r.System = "wire" }

func (w *wire) Dial(ctx context.Context, _ string, flow *Flow) (Sender, error) {
	c := &wireConn{flow: flow, queue: make(chan packet, 1024)}
	var responder Responder
	w.Go(c, func() {
		for {
			select {
			case <-ctx.Done():
				return
			case sent := <-c.queue:
				for _, request := range w.requests.apply(sent) {
					for _, reply := range w.replies.apply(packet{tag: responder.Answer(request.tag, request.payload)}) {
						flow.Answered(reply.tag)
						for tag, ok := flow.Next(); ok; tag, ok = flow.Next() {
							_ = c.Send(tag, false)
						}
					}
				}
			}
		}
	})
	return c, nil
}

func (m mangler) apply(p packet) []packet {
	if m == nil || p.tag.isProbe() {
		return []packet{p}
	}
	return m(p)
}

type wireConn struct {
	flow  *Flow
	queue chan packet
}

func (c *wireConn) Close() error { return nil }

func (c *wireConn) Send(tag Tag, _ bool) error {
	c.queue <- packet{tag, slices.Clone(c.flow.Payload(tag))}
	return nil
}

type wireCaller struct{ responder Responder }

func (c *wireCaller) Call(flow *Flow, tag Tag) (Tag, error) {
	return c.responder.Answer(tag, flow.Payload(tag)), nil
}

// at applies a fault to the packet with sequence number n.
func at(n uint64, fault mangler) mangler {
	return func(p packet) []packet {
		if p.tag.sequence() == n {
			return fault(p)
		}
		return []packet{p}
	}
}

func drop(packet) []packet     { return nil }
func repeat(p packet) []packet { return []packet{p, p} }

// swap makes packet n change places with the next.
func swap(n uint64) mangler {
	var held packet
	return func(p packet) []packet {
		switch p.tag.sequence() {
		case n:
			held = p
			return nil
		case n + 1:
			return []packet{p, held}
		}
		return []packet{p}
	}
}

func change(edit func(*packet)) mangler {
	return func(p packet) []packet {
		edit(&p)
		return []packet{p}
	}
}
