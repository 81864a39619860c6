package overload

import (
	"cmp"
	"context"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	typeCall msgr.MessageType = iota + 1
	typeStream
	typeWrite
	typeReplicate
)

func start(b *testing.B, stack msgr.Stack, config msgr.Config) *msgr.Messenger {
	m, err := msgr.New(stack, config)
	require.NoError(b, err)
	tidy(b, "a messenger", func() { m.Close() }) // It may well have messages left for the sick.
	return m
}

func listen(b *testing.B, m *msgr.Messenger) string {
	addr, err := m.Listen("127.0.0.1:0")
	require.NoError(b, err)
	return addr.String()
}

func connect(b *testing.B, m *msgr.Messenger, addr string) *msgr.Conn {
	conn, err := m.ConnectNew(addr)
	require.NoError(b, err)
	return conn
}

type messengerSystem struct {
	stack  msgr.Stack
	config msgr.Config
}

func (m messengerSystem) start(b *testing.B, s service) node {
	var mux msgr.Mux
	limit := cmp.Or(s.limit, defaultLimit)
	mux.Handle(typeCall, msgr.Concurrent(limit, msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		r := request{size: len(m.Data), replySize: int(binary.LittleEndian.Uint32(m.Front)), priority: m.Priority}
		if s.work != nil {
			if err := s.work(ctx, r); err != nil {
				return err
			}
		}
		return m.Reply(ctx, &msgr.Message{Data: zeros[:r.replySize]})
	})))
	mux.Handle(typeStream, msgr.Concurrent(limit, msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		return s.stream(ctx, messengerStream{m.Stream()})
	})))
	m.config.Dispatcher = &mux
	return messengerNode{b, start(b, m.stack, m.config)}
}

type messengerNode struct {
	b *testing.B
	m *msgr.Messenger
}

func (n messengerNode) listen() string        { return listen(n.b, n.m) }
func (n messengerNode) dial(addr string) conn { return messengerConn{connect(n.b, n.m, addr)} }

type messengerConn struct{ *msgr.Conn }

func (c messengerConn) call(ctx context.Context, r request) error {
	return released(c.Call(ctx, r.message()))
}

func (r request) message() *msgr.Message {
	front := binary.LittleEndian.AppendUint32(nil, uint32(r.replySize))
	return &msgr.Message{Type: typeCall, Priority: r.priority, Front: front, Data: zeros[:r.size]}
}

func released(m *msgr.Message, err error) error {
	if err == nil {
		m.Release()
	}
	return err
}

func (c messengerConn) open(ctx context.Context) (stream, error) {
	s, err := c.OpenStream(ctx, &msgr.Message{Type: typeStream})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { s.Close() })
	return messengerStream{s}, nil
}

// A messengerStream embeds its stream, so that io.Copy finds ReadFrom.
type messengerStream struct{ *msgr.Stream }

func (s messengerStream) finish() error { return released(s.Finish()) }

func (s messengerStream) receive() (int, error) {
	m, err := s.Receive()
	if err != nil {
		return 0, err
	}
	defer m.Release()
	return len(m.Data), nil
}
