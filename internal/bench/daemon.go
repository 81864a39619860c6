package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// maxStreamWindow keeps a stream's client from filling both directions, since it does
// not read while it sends.
const maxStreamWindow = 256

// Daemon is the messenger as the manual teaches it, with concurrent handlers. Its client
// makes the calls of a [Load], each with a deadline. Without a load, it sends its requests
// on one stream for each conn. It ignores PlainBuffers, Queued and Delay.
type Daemon Messenger

// NewServer implements [System].
func (d Daemon) NewServer() (Server, error) {
	s := &daemonServer{replies: sync.Pool{New: func() any { return new([]byte) }}}
	var handlers msgr.Mux
	handlers.Handle(typeLoad, msgr.Concurrent(handlerLimit, msgr.DispatcherFunc(s.answerCall)))
	handlers.Handle(typeStream, msgr.Concurrent(maxFlows, msgr.DispatcherFunc(answerStream)))
	config := d.Config
	if config.Dispatcher = &handlers; d.Lossless {
		config.Policy = msgr.StatefulServer
	}
	var err error
	if s.end, err = Messenger(d).open(config); err != nil {
		return nil, err
	}
	return s, nil
}

type daemonServer struct {
	end
	store   store
	replies sync.Pool
}

func (s *daemonServer) Close() error { return errors.Join(s.close(chunkpool.Buf{}), s.store.close()) }

func (s *daemonServer) answerCall(ctx context.Context, m *msgr.Message) (err error) {
	reply := s.replies.Get().(*[]byte)
	defer s.replies.Put(reply)
	if *reply, err = s.store.answer(m.Data, *reply); err != nil {
		return err
	}
	return m.Reply(ctx, &msgr.Message{Data: *reply})
}

func answerStream(_ context.Context, m *msgr.Message) error {
	var responder Responder
	stream, front := m.Stream(), make([]byte, tagLen)
	for request, err := range stream.All() {
		if err != nil {
			return err
		}
		if len(request.Front) != tagLen {
			return msgr.Errorf(msgr.CodeInvalidArgument, "a request has %d bytes in front, and not a tag", len(request.Front))
		}
		reply := responder.Answer(Tag(binary.LittleEndian.Uint64(request.Front)), request.Data)
		binary.LittleEndian.PutUint64(front, uint64(reply))
		if err := stream.Send(&msgr.Message{Type: typeReply, Front: front}); err != nil {
			return err
		}
	}
	return nil
}

// NewClient implements [System].
func (d Daemon) NewClient(w Workload) (Client, error) {
	c := &daemonClient{streams: w.Load == Load{}}
	if c.streams && (w.Dispatch != Queued || w.Rate == 0 && w.Window > maxStreamWindow) {
		return nil, fmt.Errorf("a stream needs queued dispatch, and a window of at most %d", maxStreamWindow)
	}
	config := d.Config
	if d.Lossless {
		config.Policy = msgr.LosslessClient
	}
	var err error
	if c.end, err = Messenger(d).open(config); err != nil {
		return nil, err
	}
	return c, nil
}

type daemonClient struct {
	end
	streams bool
	readers sync.WaitGroup
}

func (c *daemonClient) Describe(r *Result) {
	if DescribeMessenger(c.Messenger, r); c.streams {
		r.AddOption(OptionStream)
	}
}

func (c *daemonClient) Close() error {
	c.readers.Wait() // The end of the run has ended their streams.
	return c.close(chunkpool.Buf{})
}

func daemonError(conn *msgr.Conn, err error) error {
	if errors.Is(err, msgr.CodeUnimplemented) {
		err = fmt.Errorf("%w: loads and streams need a server with --dispatch %s", err, Concurrent)
	}
	return connError(conn, err)
}

func (c *daemonClient) DialCaller(_ context.Context, addr string) (Caller, error) {
	conn, err := c.ConnectNew(addr)
	return daemonCaller{conn}, err
}

type daemonCaller struct{ conn *msgr.Conn }

func (c daemonCaller) Call(flow *Flow, tag Tag) (Tag, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	reply, err := c.conn.Call(ctx, &msgr.Message{Type: typeLoad, Data: flow.loadRequest(tag)})
	if err != nil {
		return 0, daemonError(c.conn, err)
	}
	defer reply.Release()
	return flow.loadReply(tag, reply.Data)
}

func (c *daemonClient) Dial(ctx context.Context, addr string, flow *Flow) (Sender, error) {
	conn, err := c.ConnectNew(addr)
	if err != nil {
		return nil, err
	}
	stream, err := conn.OpenStream(ctx, &msgr.Message{Type: typeStream})
	if err != nil {
		return nil, daemonError(conn, err)
	}
	s := &streamSender{conn: conn, stream: stream, flow: flow}
	c.readers.Go(func() {
		defer stream.Close()
		flow.Fail(flow.Pump(s, s.receive))
	})
	return s, nil
}

type streamSender struct {
	conn   *msgr.Conn
	stream *msgr.Stream
	flow   *Flow

	sending sync.Mutex
	front   [tagLen]byte
}

func (s *streamSender) Send(tag Tag, _ bool) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	binary.LittleEndian.PutUint64(s.front[:], uint64(tag))
	return daemonError(s.conn, s.stream.Send(&msgr.Message{Front: s.front[:], Data: s.flow.Payload(tag)}))
}

func (s *streamSender) receive() (Tag, error) {
	reply, err := s.stream.Receive()
	if err != nil {
		return 0, daemonError(s.conn, err)
	}
	defer reply.Release()
	return replyTag(reply)
}
