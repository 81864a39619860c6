package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"

	"github.com/panjf2000/gnet/v2"
	"go.uber.org/zap"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/frame"
)

// gnetBatch is the most that is gathered for one write, and the least payload
// that is written from where it lies.
const gnetBatch = 32 << 10

// gnetSystem does all its work on gnet's loops. It takes every byte that a read
// brings, so that nothing passes through gnet's ring buffer.
type gnetSystem struct{ peer }

func gnetOptions() []gnet.Option {
	return []gnet.Option{
		// A loop that waits holds its processor, so one is left for the rest.
		gnet.WithNumEventLoop(max(1, runtime.GOMAXPROCS(0)-1)),
		gnet.WithReadBufferCap(256 << 10),
		// Output that must wait then stays in a ring, and is not allocated anew.
		gnet.WithWriteBufferCap(32 << 20),
		gnet.WithLogger(zap.NewNop().Sugar()),
	}
}

func (gnetSystem) NewServer() (bench.Server, error) { return &gnetServer{}, nil }

type gnetServer struct {
	gnet.BuiltinEventEngine
	booted  chan gnet.Engine
	engines []gnet.Engine
}

func (s *gnetServer) Listen(addr string) (netip.AddrPort, error) {
	s.booted = make(chan gnet.Engine)
	failed := make(chan error, 1)
	go func() { failed <- gnet.Run(s, "tcp://"+addr, gnetOptions()...) }()
	select {
	case err := <-failed:
		return netip.AddrPort{}, err
	case engine := <-s.booted:
		s.engines = append(s.engines, engine)
		// Only the descriptor knows which port was picked.
		fd, err := engine.Dup()
		if err != nil {
			return netip.AddrPort{}, err
		}
		file := os.NewFile(uintptr(fd), "listener")
		defer file.Close()
		listener, err := net.FileListener(file)
		if err != nil {
			return netip.AddrPort{}, err
		}
		defer listener.Close()
		return addrOf(listener), nil
	}
}

func (s *gnetServer) OnBoot(engine gnet.Engine) gnet.Action {
	s.booted <- engine
	return gnet.None
}

func (s *gnetServer) OnOpen(c gnet.Conn) ([]byte, gnet.Action) {
	c.SetContext(&gnetSession{})
	return nil, gnet.None
}

func (s *gnetServer) OnTraffic(c gnet.Conn) gnet.Action {
	session := c.Context().(*gnetSession)
	input, _ := c.Next(-1)
	session.replies = session.replies[:0]
	if session.take(input) != nil {
		return gnet.Close
	}
	if len(session.replies) > 0 {
		_, _ = c.Write(session.replies) // A failure closes the conn.
	}
	return gnet.None
}

func (s *gnetServer) Close() error {
	// Stop signals at once, and then polls twice a second for the end.
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	for _, engine := range s.engines {
		if err := engine.Stop(ctx); !errors.Is(err, context.Canceled) && err != nil {
			return err
		}
	}
	return nil
}

type gnetSession struct {
	responder bench.Responder
	partial   []byte // The start of a request that straddles reads.
	replies   []byte
}

func (s *gnetSession) take(input []byte) error {
	for len(input) > 0 {
		if missing := frame.HeaderLen - len(s.partial); missing > 0 && (len(s.partial) > 0 || len(input) < missing) {
			n := min(missing, len(input))
			if s.partial, input = append(s.partial, input[:n]...), input[n:]; n < missing {
				return nil
			}
		}
		start := s.partial
		if len(start) == 0 {
			start, input = input[:frame.HeaderLen], input[frame.HeaderLen:]
		}
		header, err := frame.ParseHeader(start)
		if err != nil {
			return err
		}
		missing := frame.HeaderLen + header.Len - len(start)
		if len(input) < missing {
			if len(s.partial) == 0 {
				s.partial = append(s.partial, start...)
			}
			s.partial = append(s.partial, input...)
			return nil
		}
		reply, err := answer(&s.responder, header, start[frame.HeaderLen:], input[:missing])
		if err != nil {
			return err
		}
		s.replies, s.partial, input = frame.AppendReply(s.replies, reply), s.partial[:0], input[missing:]
	}
	return nil
}

func (g gnetSystem) NewClient(bench.Workload) (bench.Client, error) {
	c := &gnetClient{peer: g.peer}
	var err error
	if c.client, err = gnet.NewClient(c, gnetOptions()...); err != nil {
		return nil, err
	}
	return c, c.client.Start()
}

type gnetClient struct {
	gnet.BuiltinEventEngine
	peer
	client *gnet.Client
	// dialing keeps the loops running for a dial, which would wait for ever.
	dialing sync.Mutex
}

func (c *gnetClient) Dial(ctx context.Context, addr string, flow *bench.Flow) (bench.Sender, error) {
	c.dialing.Lock()
	defer c.dialing.Unlock()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	s := &gnetSender{flow: flow, checksum: c.checksum}
	s.conn, err = c.client.EnrollContext(conn, s)
	return s, err
}

func (c *gnetClient) OnTraffic(conn gnet.Conn) gnet.Action {
	s := conn.Context().(*gnetSender)
	if n := conn.InboundBuffered() &^ (frame.ReplyLen - 1); n > 0 {
		replies, _ := conn.Next(n)
		for ; len(replies) > 0; replies = replies[frame.ReplyLen:] {
			s.flow.Answered(bench.Tag(frame.Reply(replies)))
		}
	}
	for tag, ok := s.flow.Next(); ok; tag, ok = s.flow.Next() {
		payload := s.flow.Payload(tag)
		s.batch = frame.AppendHeader(s.batch, uint64(tag), payload, s.checksum)
		if len(payload) >= gnetBatch {
			s.flush(conn, payload)
		} else if s.batch = append(s.batch, payload...); len(s.batch) >= 2*gnetBatch {
			s.flush(conn, nil)
		}
	}
	if len(s.batch) > 0 {
		s.flush(conn, nil)
	}
	return gnet.None
}

func (c *gnetClient) OnClose(conn gnet.Conn, err error) gnet.Action {
	conn.Context().(*gnetSender).flow.Fail(cmp.Or(err, io.EOF))
	return gnet.None
}

func (c *gnetClient) Close() error {
	c.dialing.Lock()
	defer c.dialing.Unlock()
	return c.client.Stop()
}

type gnetSender struct {
	conn     gnet.Conn
	flow     *bench.Flow
	checksum bool
	batch    []byte // The loop's.
	pieces   [2][]byte
	posted   []byte // Send's, until it hands them to the loop.
}

// flush writes the batch and then payload. A failure closes the conn.
func (s *gnetSender) flush(conn gnet.Conn, payload []byte) {
	if payload == nil {
		_, _ = conn.Write(s.batch)
	} else {
		s.pieces = [2][]byte{s.batch, payload}
		_, _ = conn.Writev(s.pieces[:])
	}
	s.batch = s.batch[:0]
}

func (s *gnetSender) Send(tag bench.Tag, more bool) error {
	payload := s.flow.Payload(tag)
	s.posted = append(frame.AppendHeader(s.posted, uint64(tag), payload, s.checksum), payload...)
	if more && len(s.posted) < gnetBatch {
		return nil
	}
	batch := s.posted
	s.posted = nil
	return s.conn.AsyncWrite(batch, nil)
}
