package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// queuedBurst is the most that a queued dispatcher sends for one reply. Its sends
// can wait, and the replies behind it must not wait for a whole window of them.
const queuedBurst = 2

// NewClient implements [System].
func (m Messenger) NewClient(w Workload) (Client, error) {
	c := &messengerClient{system: m, burst: math.MaxInt}
	config := m.Config
	config.Dispatcher, config.OnEvent, config.Policy = msgr.Fast(c), c.onEvent, msgr.LossyClient
	if w.Dispatch == Queued {
		config.Dispatcher, c.burst = c, queuedBurst
	}
	if m.Lossless {
		config.Policy = msgr.LosslessClient
	}
	var err error
	if c.end, err = m.open(config); err != nil {
		return nil, err
	}
	if !m.PlainBuffers && !w.Verify && w.Size > 0 {
		if c.payload, err = c.Pool().Get(int(w.Size)); err != nil {
			return nil, errors.Join(err, c.Close())
		}
		if fillPattern(c.payload.Bytes(), 0); !w.Mixed {
			c.whole = []chunkpool.Buf{c.payload}
		}
	}
	return c, nil
}

type messengerClient struct {
	end
	system Messenger
	burst  int
	// payload is shared by every request that is not checked.
	payload chunkpool.Buf
	whole   []chunkpool.Buf // just payload, if each of those takes all of it

	// flow is any flow of the run, through which an event can fail it.
	flow atomic.Pointer[Flow]
	// opened is any conn that has been open.
	opened  atomic.Pointer[msgr.Conn]
	nudging sync.WaitGroup
}

// A messengerConn is the [Sender] of its flow, or a [Caller] with none.
type messengerConn struct {
	client *messengerClient
	conn   *msgr.Conn
	flow   *Flow
}

func (c *messengerClient) Dial(_ context.Context, addr string, flow *Flow) (Sender, error) {
	c.flow.Store(flow)
	return c.connect(addr, flow)
}

func (c *messengerClient) DialCaller(_ context.Context, addr string) (Caller, error) {
	return c.connect(addr, nil)
}

func (c *messengerClient) connect(addr string, flow *Flow) (*messengerConn, error) {
	conn, err := c.ConnectNew(addr)
	if err != nil {
		return nil, err
	}
	s := &messengerConn{c, conn, flow}
	conn.SetValue(s)
	return s, nil
}

func (c *messengerClient) onEvent(event msgr.Event) {
	switch event.Kind {
	case msgr.EventConnected, msgr.EventAccepted:
		if c.opened.CompareAndSwap(nil, event.Conn) && c.system.Lossless && !event.Conn.Peer().Lossless {
			c.system.Config.Logger.Warn().Msg("the conn is lossy, because the server is")
		}
		return
	case msgr.EventInterrupted, msgr.EventRefused:
		// A lossless conn tries again, which is no use if it has never got through.
		hopeless := errors.Is(event.Err, syscall.ECONNREFUSED) || errors.Is(event.Err, msgr.ErrAuth) || errors.Is(event.Err, msgr.ErrIncompatible)
		if c.opened.Load() != nil || !hopeless {
			return
		}
	case msgr.EventRemoteReset, msgr.EventReset:
	}
	if flow := c.flow.Load(); flow != nil {
		flow.Fail(connError(event.Conn, event.Err))
	}
}

func connError(conn *msgr.Conn, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("conn to %s: %w", conn.Stats().Target, err)
}

// Dispatch takes a reply, and sends the requests that it makes room for.
func (c *messengerClient) Dispatch(ctx context.Context, m *msgr.Message) error {
	s, _ := m.Conn().Value().(*messengerConn)
	if s == nil || s.flow == nil {
		return msgr.ErrUnhandled
	}
	reply, err := replyTag(m)
	if err != nil {
		s.flow.Fail(err)
		return nil
	}
	s.flow.Answered(reply)
	for range c.burst {
		tag, ok := s.flow.Next()
		if !ok {
			break
		}
		if err := s.send(ctx, tag, false); err != nil {
			s.refused(tag, err)
			break
		}
	}
	return nil
}

// refused leaves a request that found no room for the next reply to try again.
func (s *messengerConn) refused(tag Tag, err error) {
	stranded := s.flow.putBack(tag)
	switch {
	case !errors.Is(err, msgr.ErrQueueFull) && !errors.Is(err, chunkpool.ErrExhausted):
		s.flow.Fail(connError(s.conn, err))
	case stranded:
		// No reply is due, so ask for one.
		s.client.nudging.Go(func() {
			if err := s.Send(probeNudge, false); err != nil {
				s.flow.Fail(err)
			}
		})
	}
}

func (s *messengerConn) Send(tag Tag, _ bool) error {
	return connError(s.conn, s.send(context.Background(), tag, true))
}

func (s *messengerConn) send(ctx context.Context, tag Tag, mayWait bool) error {
	if tag&(tagProbe|tagChecked) == 0 && s.client.whole != nil {
		return s.conn.Send(ctx, &msgr.Message{Type: typeStreamed, TID: msgr.TID(tag), Bufs: s.client.whole})
	}
	data, buf, err := s.client.payloadOf(s.flow, tag, mayWait)
	if err != nil {
		return err
	}
	m := msgr.Message{Type: typeStreamed, TID: msgr.TID(tag), Data: data}
	if buf.Len() > 0 {
		m.Bufs = []chunkpool.Buf{buf}
	}
	if err = s.conn.Send(ctx, &m); tag.IsChecked() {
		buf.Release()
	}
	return err
}

func (s *messengerConn) Call(flow *Flow, tag Tag) (Tag, error) {
	if tag == probeHello {
		s.client.flow.Store(flow)
	}
	data, buf, err := s.client.payloadOf(flow, tag, true)
	if err != nil {
		return 0, err
	}
	m := msgr.Message{Type: typeCalled, Data: data}
	if buf.Len() > 0 {
		m.Bufs = []chunkpool.Buf{buf}
	}
	var front [tagLen]byte
	if tag.isProbe() || tag.IsChecked() {
		m.Type, m.Front = typeTagged, binary.LittleEndian.AppendUint64(front[:0], uint64(tag))
	}
	answer, err := s.conn.Call(context.Background(), &m)
	if tag.IsChecked() {
		buf.Release()
	}
	if err != nil {
		return 0, connError(s.conn, err)
	}
	reply, err := replyTag(answer)
	if answer.Release(); m.Type == typeCalled {
		reply = tag
	}
	return reply, err
}

// payloadOf returns a request's payload, as a slice or in the pool. The buffer of a
// checked request is the caller's to release; any other is borrowed.
func (c *messengerClient) payloadOf(flow *Flow, tag Tag, mayWait bool) (data []byte, buf chunkpool.Buf, err error) {
	size := flow.run.payloadSize(tag)
	switch {
	case size == 0:
		return nil, chunkpool.Buf{}, nil
	case c.system.PlainBuffers:
		return flow.Payload(tag), chunkpool.Buf{}, nil
	case !tag.IsChecked():
		return nil, c.payload.Slice(0, size), nil
	case mayWait:
		buf, err = c.Pool().WaitUncleared(flow.run.ctx, size)
	default:
		buf, err = c.Pool().GetUncleared(size)
	}
	if err == nil {
		fillPattern(buf.Bytes(), tag)
	}
	return nil, buf, err
}

func (c *messengerClient) Describe(r *Result) {
	DescribeMessenger(c.Messenger, r)
	if conn := c.opened.Load(); conn != nil {
		describeConn(conn, r) // A conn that has failed is no longer the messenger's.
	}
	if c.system.Config.NoChecksum {
		r.AddOption(OptionNoChecksum)
	}
	if c.system.PlainBuffers {
		r.AddOption(OptionPlainBuffers)
	}
}

func (c *messengerClient) Close() error {
	err := c.close(c.payload)
	c.nudging.Wait()
	return err
}
