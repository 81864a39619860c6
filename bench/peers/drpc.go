package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"storj.io/drpc"
	"storj.io/drpc/drpcconn"
	"storj.io/drpc/drpcmanager"
	"storj.io/drpc/drpcserver"
	"storj.io/drpc/drpcstream"
	"storj.io/drpc/drpcwire"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/frame"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/group"
)

const drpcBuffer = 64 << 10

// drpcSystem runs one stream of raw messages on each conn.
//
// A drpc stream flushes before each receive, which rules out batches. So the
// batching is done below it, in a drpcTransport. The two ends act on a message
// while it is being decoded, when drpc's reader is still waiting: that saves a
// copy, and puts their output in the batch before the reader flushes it.
type drpcSystem struct{ peer }

var drpcOptions = drpcmanager.Options{
	Reader: drpcwire.ReaderOptions{MaximumBufferSize: 2 * frame.MaxPayload},
	Stream: drpcstream.Options{SplitSize: -1}, // One frame for each message.
}

// A drpcTransport holds its output until it runs out of input.
type drpcTransport struct {
	net.Conn
	in *bufio.Reader

	mu  sync.Mutex
	out *bufio.Writer
}

func newDRPCTransport(conn net.Conn) *drpcTransport {
	return &drpcTransport{Conn: conn, in: bufio.NewReaderSize(conn, drpcBuffer), out: bufio.NewWriterSize(conn, drpcBuffer)}
}

func (t *drpcTransport) Read(p []byte) (int, error) {
	if t.in.Buffered() == 0 {
		if err := t.flush(); err != nil {
			return 0, err
		}
	}
	return t.in.Read(p)
}

func (t *drpcTransport) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.out.Write(p)
}

func (t *drpcTransport) flush() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.out.Flush()
}

// A drpcReceiver is an encoding whose messages go straight to a function.
type drpcReceiver func(message []byte) error

func (drpcReceiver) Marshal(drpc.Message) ([]byte, error)             { return nil, errors.ErrUnsupported }
func (r drpcReceiver) Unmarshal(message []byte, _ drpc.Message) error { return r(message) }

func (r drpcReceiver) receive(stream drpc.Stream) error {
	for {
		if err := stream.MsgRecv(nil, r); err != nil {
			return err
		}
	}
}

func drpcSend(stream *drpcstream.Stream, message []byte) error {
	if err := stream.RawWrite(drpcwire.KindMessage, message); err != nil {
		return err
	}
	return stream.RawFlush()
}

func (drpcSystem) NewServer() (bench.Server, error) { return &drpcServer{}, nil }

type drpcServer struct{ group.Group }

func (s *drpcServer) Listen(addr string) (netip.AddrPort, error) {
	server := drpcserver.NewWithOptions(s, drpcserver.Options{Manager: drpcOptions})
	return s.Serve(addr, func(conn net.Conn) {
		_ = server.ServeOne(context.Background(), newDRPCTransport(conn)) // The client reports a conn that ends early.
	})
}

func (*drpcServer) HandleRPC(stream drpc.Stream, _ string) error {
	var responder bench.Responder
	var buf [frame.ReplyLen]byte
	return drpcReceiver(func(request []byte) error {
		header, err := frame.ParseHeader(request)
		if err != nil {
			return err
		}
		reply, err := answer(&responder, header, request[frame.HeaderLen:])
		if err != nil {
			return err
		}
		return drpcSend(stream.(*drpcstream.Stream), frame.AppendReply(buf[:0], reply))
	}).receive(stream)
}

func (d drpcSystem) NewClient(bench.Workload) (bench.Client, error) {
	return &drpcClient{peer: d.peer}, nil
}

type drpcClient struct {
	peer
	group.Group
}

func (c *drpcClient) Dial(ctx context.Context, addr string, flow *bench.Flow) (bench.Sender, error) {
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	s := &drpcSender{flow: flow, checksum: c.checksum, transport: newDRPCTransport(raw), message: make([]byte, frame.HeaderLen)}
	conn := drpcconn.NewWithOptions(s.transport, drpcconn.Options{Manager: drpcOptions})
	stream, err := conn.NewStream(context.Background(), "s", nil)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	s.stream = stream.(*drpcstream.Stream)
	c.Go(conn, func() { flow.Fail(drpcReceiver(s.takeReply).receive(stream)) })
	return s, nil
}

type drpcSender struct {
	flow      *bench.Flow
	checksum  bool
	transport *drpcTransport
	stream    *drpcstream.Stream

	sending sync.Mutex
	message []byte
}

func (s *drpcSender) Send(tag bench.Tag, more bool) error {
	if err := s.write(tag); err != nil || more {
		return err
	}
	return s.transport.flush()
}

func (s *drpcSender) write(tag bench.Tag) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	// A message must be in one piece. An application would build its payload
	// behind the header, so an unchanged payload is not copied there again.
	payload := s.flow.Payload(tag)
	if tag.IsChecked() || len(s.message) != frame.HeaderLen+len(payload) {
		s.message = append(s.message[:frame.HeaderLen], payload...)
	}
	frame.AppendHeader(s.message[:0], uint64(tag), s.message[frame.HeaderLen:], s.checksum)
	return drpcSend(s.stream, s.message)
}

func (s *drpcSender) takeReply(reply []byte) error {
	if len(reply) != frame.ReplyLen {
		return fmt.Errorf("a reply has %d bytes", len(reply))
	}
	s.flow.Answered(bench.Tag(frame.Reply(reply)))
	for tag, ok := s.flow.Next(); ok; tag, ok = s.flow.Next() {
		if err := s.write(tag); err != nil {
			return err
		}
	}
	return nil
}
