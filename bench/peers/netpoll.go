package main

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/cloudwego/netpoll"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/frame"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/group"
)

// netpollInPlace is the least payload that is checked in the pieces that it came in.
const netpollInPlace = 32 << 10

// netpollSystem uses netpoll's no-copy reader and writer at both ends.
type netpollSystem struct{ peer }

func (netpollSystem) NewServer() (bench.Server, error) { return &netpollServer{}, nil }

type netpollServer struct{ loops []netpoll.EventLoop }

type responderKey struct{}

func (s *netpollServer) Listen(addr string) (netip.AddrPort, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return netip.AddrPort{}, err
	}
	loop, err := netpoll.NewEventLoop(netpollRequests, netpoll.WithOnPrepare(func(netpoll.Connection) context.Context {
		return context.WithValue(context.Background(), responderKey{}, new(bench.Responder))
	}))
	if err != nil {
		return netip.AddrPort{}, errors.Join(err, listener.Close())
	}
	s.loops = append(s.loops, loop)
	go func() { _ = loop.Serve(listener) }() // A client reports a server that has stopped.
	return addrOf(listener), nil
}

func (s *netpollServer) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	var err error
	for _, loop := range s.loops {
		err = errors.Join(err, loop.Shutdown(ctx))
	}
	return err
}

// netpollRequests answers all the requests that have begun to arrive.
func netpollRequests(ctx context.Context, conn netpoll.Connection) error {
	responder := ctx.Value(responderKey{}).(*bench.Responder)
	r, w := conn.Reader(), conn.Writer()
	for r.Len() > 0 {
		if err := netpollRequest(responder, r, w); err != nil {
			return errors.Join(err, conn.Close())
		}
	}
	return errors.Join(w.Flush(), r.Release())
}

func netpollRequest(responder *bench.Responder, r netpoll.Reader, w netpoll.Writer) error {
	b, err := r.Next(frame.HeaderLen)
	if err != nil {
		return err
	}
	header, err := frame.ParseHeader(b)
	if err != nil {
		return err
	}
	if r.Len() < header.Len {
		// The replies so far go out before the wait.
		if err := errors.Join(w.Flush(), r.Release()); err != nil {
			return err
		}
	}
	reply, err := netpollAnswer(responder, header, r)
	if err != nil {
		return err
	}
	if b, err = w.Malloc(frame.ReplyLen); err == nil {
		frame.AppendReply(b[:0], reply)
	}
	return err
}

func netpollAnswer(responder *bench.Responder, header frame.Header, r netpoll.Reader) (uint64, error) {
	if header.Len < netpollInPlace {
		payload, err := r.Next(header.Len)
		if err != nil {
			return 0, err
		}
		return answer(responder, header, payload)
	}
	payload, err := r.Slice(header.Len)
	if err != nil {
		return 0, err
	}
	reply, err := answer(responder, header, payload.(*netpoll.LinkBuffer).GetBytes(nil)...)
	return reply, errors.Join(err, payload.Skip(header.Len), payload.Release())
}

func (n netpollSystem) NewClient(bench.Workload) (bench.Client, error) {
	return &netpollClient{peer: n.peer}, nil
}

type netpollClient struct {
	peer
	group.Group
}

func (c *netpollClient) Dial(ctx context.Context, addr string, flow *bench.Flow) (bench.Sender, error) {
	remote, err := netpoll.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, err
	}
	conn, err := netpoll.DialTCP(ctx, "tcp", nil, remote)
	if err != nil {
		return nil, err
	}
	s := &netpollSender{conn: conn, flow: flow, checksum: c.checksum}
	c.Go(conn, func() { flow.Fail(s.readReplies()) })
	return s, nil
}

type netpollSender struct {
	conn     netpoll.Connection
	flow     *bench.Flow
	checksum bool
	writing  sync.Mutex
}

func (s *netpollSender) Send(tag bench.Tag, more bool) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := s.write(tag); err != nil || more {
		return err
	}
	return s.conn.Writer().Flush()
}

func (s *netpollSender) write(tag bench.Tag) error {
	w, payload := s.conn.Writer(), s.flow.Payload(tag)
	b, err := w.Malloc(frame.HeaderLen)
	if err != nil {
		return err
	}
	frame.AppendHeader(b[:0], uint64(tag), payload, s.checksum)
	if _, err := w.WriteBinary(payload); err != nil {
		return err
	}
	// A large payload is sent from where it lies, and a checked one is about to
	// change. A long batch is sent in parts, so that both ends work at once.
	if tag.IsChecked() || w.MallocLen() >= 64<<10 {
		return w.Flush()
	}
	return nil
}

func (s *netpollSender) readReplies() error {
	r := s.conn.Reader()
	for {
		replies, err := r.Next(max(frame.ReplyLen, r.Len()&^(frame.ReplyLen-1)))
		if err != nil {
			return err
		}
		for ; len(replies) > 0; replies = replies[frame.ReplyLen:] {
			s.flow.Answered(bench.Tag(frame.Reply(replies)))
		}
		if r.Len() >= frame.ReplyLen {
			continue
		}
		if err := errors.Join(r.Release(), s.refill()); err != nil {
			return err
		}
	}
}

func (s *netpollSender) refill() error {
	tag, ok := s.flow.Next()
	if !ok {
		return nil
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	for ; ok; tag, ok = s.flow.Next() {
		if err := s.write(tag); err != nil {
			return err
		}
	}
	return s.conn.Writer().Flush()
}
