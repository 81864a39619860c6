package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/asyncmsgr/asyncmsgr/bench/peers/storepb"
	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

// callTimeout gives each call a deadline to carry, which none should reach.
const callTimeout = time.Minute

func (s service) NewClient(w bench.Workload) (bench.Client, error) {
	if w.Size == 0 {
		return nil, errors.New("a service needs a size of at least 1")
	}
	n, err := s.newNode()
	if err != nil {
		return nil, err
	}
	return &serviceClient{node: n, work: s.work}, nil
}

type serviceClient struct {
	node    node
	work    bench.Work
	readers sync.WaitGroup
}

func (c *serviceClient) Describe(r *bench.Result) { c.node.Describe(r) }

func (c *serviceClient) Close() error {
	err := c.node.Close()
	c.readers.Wait()
	return err
}

func (c *serviceClient) DialCaller(_ context.Context, addr string) (bench.Caller, error) {
	conn, err := c.node.Connect(addr)
	if err != nil {
		return nil, err
	}
	stub := storepb.NewStoreClient(conn)
	caller := serviceCaller{stub: stub}
	switch c.work {
	case results.Unary:
		caller.work = writing(stub.Write)
	case results.Blocking:
		caller.work = writing(stub.WriteToDisk)
	case results.Replicated:
		caller.work = writing(stub.Replicate)
	case results.Reading:
		caller.work = caller.read
	default:
		return nil, bench.ErrNoCalls
	}
	return caller, nil
}

type serviceCaller struct {
	stub storepb.StoreClient
	work func(ctx context.Context, payload []byte) error
}

func (c serviceCaller) Call(flow *bench.Flow, tag bench.Tag) (bench.Tag, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	if payload := flow.Payload(tag); len(payload) > 0 {
		return tag, c.work(ctx, payload)
	}
	answer, err := c.stub.Probe(ctx, &storepb.Tag{Tag: uint64(tag)})
	return bench.Tag(answer.GetTag()), err
}

type writeMethod func(context.Context, *storepb.WriteRequest, ...grpc.CallOption) (*storepb.WriteReply, error)

func writing(write writeMethod) func(context.Context, []byte) error {
	return func(ctx context.Context, payload []byte) error {
		_, err := write(ctx, &storepb.WriteRequest{Data: payload})
		return err
	}
}

// read asks for as many bytes as the payload has.
func (c serviceCaller) read(ctx context.Context, payload []byte) error {
	reply, err := c.stub.Read(ctx, &storepb.ReadRequest{Size: uint32(len(payload))})
	if got := len(reply.GetData()); err == nil && got != len(payload) {
		return fmt.Errorf("a read of %d bytes got %d", len(payload), got)
	}
	return err
}

func (c *serviceClient) Dial(ctx context.Context, addr string, flow *bench.Flow) (bench.Sender, error) {
	conn, err := c.node.Connect(addr)
	if err != nil {
		return nil, err
	}
	stream, err := storepb.NewStoreClient(conn).Append(ctx)
	if err != nil {
		return nil, err
	}
	s := &serviceSender{stream: stream, flow: flow}
	c.readers.Go(func() {
		flow.Fail(flow.Pump(s, func() (bench.Tag, error) {
			reply, err := stream.Recv()
			return bench.Tag(reply.GetTag()), err
		}))
	})
	return s, nil
}

type serviceSender struct {
	stream  storepb.Store_AppendClient
	flow    *bench.Flow
	sending sync.Mutex
}

func (s *serviceSender) Send(tag bench.Tag, _ bool) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.stream.Send(&storepb.Record{Tag: uint64(tag), Data: s.flow.Payload(tag)})
}
