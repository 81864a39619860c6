package bench

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// The types of the benchmark's messages. A payload is in Data, and a reply's tag
// in Front. The numbers are far from Ceph's.
const (
	// typeStreamed has its tag in the TID.
	typeStreamed msgr.MessageType = 0x7b00 + iota
	// typeCalled has no tag, since a call's TID is not ours to set, and a
	// reply to a call needs no number to find its request.
	typeCalled
	// typeTagged is a call with its tag in Front: a probe, or one that is checked.
	typeTagged
	typeReply
	// typeLoad is a call of a load, and typeStream opens a stream of tagged requests.
	typeLoad
	typeStream
)

const tagLen = 8

// goodbyeLimit is how long an end that closes waits for its peers to hear of it.
const goodbyeLimit = time.Second

// Messenger is the messenger as a [System].
type Messenger struct {
	Stack msgr.Stack
	// Config is used as it is, but for Dispatcher, OnEvent and Policy.
	Config msgr.Config
	// Lossless makes conns reconnect and replay, if both ends have it.
	Lossless bool
	// Attach, if not nil, is given each new messenger. The function that it
	// returns is called before that messenger closes.
	Attach func(*msgr.Messenger) (detach func() error, err error)

	// PlainBuffers makes a client send from a Go slice, not from the pool.
	PlainBuffers bool
	// Queued makes a server dispatch off the loop.
	Queued bool
	// Delay makes a server take this long for each request, off the loop.
	Delay time.Duration
}

// An end is the messenger of a client or a server.
type end struct {
	*msgr.Messenger
	detach func() error
}

func (m Messenger) open(config msgr.Config) (end, error) {
	messenger, err := msgr.New(m.Stack, config)
	if err != nil {
		return end{}, err
	}
	e := end{messenger, func() error { return nil }}
	if m.Attach != nil {
		if e.detach, err = m.Attach(messenger); err != nil {
			return end{}, errors.Join(err, messenger.Close())
		}
	}
	return e, nil
}

// close closes the messenger, and then releases held. It fails if a chunk has
// leaked, but not if a peer is slow to say goodbye.
func (e end) close(held chunkpool.Buf) error {
	err := e.detach()
	ctx, cancel := context.WithTimeout(context.Background(), goodbyeLimit)
	defer cancel()
	_ = e.Shutdown(ctx)
	_ = e.Close() // A Shutdown that runs out of time returns before everything has stopped.
	held.Release()
	if n := e.Pool().Stats().InUseChunks; n > 0 {
		err = errors.Join(err, fmt.Errorf("%w after the messenger closed: %d", chunkpool.ErrLeaked, n))
	}
	return err
}

// DescribeMessenger is [Client.Describe] for a client on m.
func DescribeMessenger(m *msgr.Messenger, r *Result) {
	r.System, r.Reconnects = "asyncmsgr", int64(m.Stats().Reconnects)
	if conns := m.Conns(); len(conns) > 0 {
		describeConn(conns[0], r)
	}
}

func describeConn(conn *msgr.Conn, r *Result) {
	stats := conn.Stats()
	r.Stack, r.Provider, r.Fallback = stats.Socket.Stack, stats.Socket.Provider, stats.Socket.Fallback
	if stats.Peer.Lossless {
		r.AddOption(OptionLossless)
	}
	if stats.Peer.Secure {
		r.AddOption(OptionSecure)
	}
}

// NewServer implements [System].
func (m Messenger) NewServer() (Server, error) {
	s := &messengerServer{delay: m.Delay}
	config := m.Config
	config.Dispatcher, config.OnEvent, config.Policy = s, nil, msgr.StatelessServer
	if !m.Queued && m.Delay == 0 {
		config.Dispatcher = msgr.Fast(s)
	}
	if m.Lossless {
		config.Policy = msgr.StatefulServer
	}
	// A fast dispatcher cannot wait, so there must be room to answer any window.
	config.ConnSend.Messages = cmp.Or(config.ConnSend.Messages, maxWindow)
	var err error
	if s.end, err = m.open(config); err != nil {
		return nil, err
	}
	return s, nil
}

type messengerServer struct {
	end
	delay time.Duration
}

func (s *messengerServer) Close() error { return s.close(chunkpool.Buf{}) }

func (s *messengerServer) Dispatch(ctx context.Context, m *msgr.Message) error {
	var tag Tag
	switch {
	case m.Type == typeStreamed:
		tag = Tag(m.TID)
	case m.Type == typeTagged && len(m.Front) == tagLen:
		tag = Tag(binary.LittleEndian.Uint64(m.Front))
	case m.Type != typeCalled:
		return msgr.ErrUnhandled
	}
	if s.delay > 0 && !tag.isProbe() {
		select {
		case <-time.After(s.delay):
		case <-ctx.Done():
			return nil
		}
	}
	c := servedOf(m.Conn())
	binary.LittleEndian.PutUint64(c.front[:], uint64(c.responder.Answer(tag, m.Data)))
	return m.Reply(ctx, &msgr.Message{Type: typeReply, Front: c.front[:]})
}

// A served is what the server keeps with a conn, whose messages it gets one at a time.
type served struct {
	responder Responder
	// front is the reply's. On the stack it would escape.
	front [tagLen]byte
}

func servedOf(conn *msgr.Conn) *served {
	c, ok := conn.Value().(*served)
	if !ok {
		c = new(served)
		conn.SetValue(c)
	}
	return c
}

func replyTag(m *msgr.Message) (Tag, error) {
	if m.Type != typeReply || len(m.Front) != tagLen {
		return 0, fmt.Errorf("the peer is no msgrbench server: it sent a message of type %d with %d bytes in front", m.Type, len(m.Front))
	}
	return Tag(binary.LittleEndian.Uint64(m.Front)), nil
}
