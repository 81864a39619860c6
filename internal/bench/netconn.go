package bench

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/internal/bench/frame"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/group"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/netconn"
)

const (
	// netBuffer is the size of the bufio buffers that requests pass through.
	netBuffer = 256 << 10
	// From about netDirect bytes, a payload goes round them.
	netDirect = 64 << 10
)

// NetConn is the baseline: the standard library's TCP with bufio, and a goroutine
// for each conn that flushes only when it is about to wait.
type NetConn struct {
	// NoChecksum skips the CRC-32C of each payload.
	NoChecksum bool
	// TLS runs crypto/tls, whose records make a checksum needless. The client
	// accepts any certificate: this measures encryption, and protects nothing.
	TLS bool
	// Stack, unless nil, carries the same code's conns through package netconn, with Config.
	Stack  msgr.Stack
	Config netconn.Config
}

// A network makes the conns of a [NetConn].
type network interface {
	Listen(addr string) (net.Listener, error)
	Dial(ctx context.Context, addr string) (net.Conn, error)
	Close() error
}

func (n NetConn) open() (network, error) {
	if n.Stack == nil {
		return kernelTCP{}, nil
	}
	return netconn.Open(n.Stack, n.Config)
}

type kernelTCP struct{}

func (kernelTCP) Listen(addr string) (net.Listener, error) { return net.Listen("tcp", addr) }
func (kernelTCP) Close() error                             { return nil }

func (kernelTCP) Dial(ctx context.Context, addr string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

// NewClient implements [System].
func (n NetConn) NewClient(w Workload) (Client, error) {
	if w.Dispatch == Queued {
		return nil, errors.New("net.Conn has no queued dispatch")
	}
	network, err := n.open()
	if err != nil {
		return nil, err
	}
	return &netClient{NetConn: n, network: network}, nil
}

type netClient struct {
	NetConn
	network network
	conns   group.Group
	// socket is set by a conn of package netconn.
	socket atomic.Pointer[msgr.SocketInfo]
}

func (c *netClient) Close() error { return errors.Join(c.conns.Close(), c.network.Close()) }

func (c *netClient) Dial(ctx context.Context, addr string, flow *Flow) (Sender, error) {
	raw, err := c.network.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	if ours, ok := raw.(*netconn.Conn); ok {
		c.socket.Store(new(ours.Info()))
	}
	conn := raw
	if c.TLS {
		conn = tls.Client(raw, &tls.Config{
			MinVersion: tls.VersionTLS13, InsecureSkipVerify: true, DynamicRecordSizingDisabled: true,
		})
	}
	s := &netSender{flow: flow, conn: conn, w: bufio.NewWriterSize(conn, netBuffer), checksum: !c.NoChecksum && !c.TLS}
	c.conns.Go(raw, func() { flow.Fail(fmt.Errorf("conn to %s: %w", addr, s.readReplies())) })
	return s, nil
}

func (c *netClient) DialCaller(context.Context, string) (Caller, error) { return nil, ErrNoCalls }

func (c *netClient) Describe(r *Result) {
	r.System, r.Stack = "net.Conn", "tcp"
	if socket := c.socket.Load(); socket != nil {
		r.System, r.Stack, r.Provider, r.Fallback = "asyncmsgr", socket.Stack, socket.Provider, socket.Fallback
		r.AddOption(OptionNetconn)
	}
	if c.TLS {
		r.System = "crypto/tls"
	} else if c.NoChecksum {
		r.AddOption(OptionNoChecksum)
	}
}

type netSender struct {
	flow     *Flow
	conn     net.Conn
	checksum bool

	mu     sync.Mutex // Guards the rest. It is taken once for a batch of replies.
	w      *bufio.Writer
	header [frame.HeaderLen]byte
	pieces [2][]byte
	vector net.Buffers
}

func (s *netSender) Send(tag Tag, more bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.write(tag); err != nil || more {
		return err
	}
	return s.w.Flush()
}

func (s *netSender) write(tag Tag) error {
	payload := s.flow.Payload(tag)
	header := frame.AppendHeader(s.header[:0], uint64(tag), payload, s.checksum)
	if len(payload) < netDirect {
		_, _ = s.w.Write(header) // An error persists.
		_, err := s.w.Write(payload)
		return err
	}
	// A large payload goes out by writev, with no copy.
	if err := s.w.Flush(); err != nil {
		return err
	}
	s.pieces = [2][]byte{header, payload}
	s.vector = s.pieces[:]
	_, err := s.vector.WriteTo(s.conn)
	return err
}

func (s *netSender) readReplies() error {
	r := bufio.NewReader(s.conn)
	for {
		if _, err := r.Peek(frame.ReplyLen); err != nil {
			return err
		}
		batch, _ := r.Peek(r.Buffered() &^ (frame.ReplyLen - 1))
		if err := s.takeReplies(batch); err != nil {
			return err
		}
		_, _ = r.Discard(len(batch))
	}
}

func (s *netSender) takeReplies(batch []byte) error {
	for ; len(batch) > 0; batch = batch[frame.ReplyLen:] {
		s.flow.Answered(Tag(frame.Reply(batch)))
	}
	tag, ok := s.flow.Next()
	if !ok {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; ok; tag, ok = s.flow.Next() {
		if err := s.write(tag); err != nil {
			return err
		}
	}
	return s.w.Flush()
}
