package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/bench/peers/storepb"
	"github.com/asyncmsgr/asyncmsgr/internal/bench"
)

// A service is one work of the suite "services". Its stubs, handlers and callers are
// the same on grpc-go and on the messenger: only the node under them differs.
type service struct {
	work     bench.Work
	replicas []string
	newNode  func() (node, error)
}

func newService(work bench.Work, replicas []string, over *bench.Messenger) bench.System {
	s := service{work: work, replicas: replicas}
	s.newNode = func() (node, error) { return newGRPCNode(work), nil }
	if over != nil {
		s.newNode = func() (node, error) { return newMessengerNode(*over) }
	}
	return s
}

func (s service) NewServer() (bench.Server, error) {
	n, err := s.newNode()
	if err != nil {
		return nil, err
	}
	store := new(store)
	for _, addr := range s.replicas {
		conn, err := n.Connect(addr)
		if err != nil {
			return nil, errors.Join(err, n.Close())
		}
		store.replicas = append(store.replicas, storepb.NewStoreClient(conn))
	}
	storepb.RegisterStoreServer(n, store)
	return n, nil
}

// diskTime is how long WriteToDisk blocks.
const diskTime = time.Millisecond

// A store has the handlers.
type store struct {
	storepb.UnimplementedStoreServer
	replicas []storepb.StoreClient
	contents contents
}

func (*store) Write(context.Context, *storepb.WriteRequest) (*storepb.WriteReply, error) {
	return &storepb.WriteReply{}, nil
}

func (*store) WriteToDisk(context.Context, *storepb.WriteRequest) (*storepb.WriteReply, error) {
	time.Sleep(diskTime)
	return &storepb.WriteReply{}, nil
}

// Replicate writes to all the replicas at once, within the caller's deadline.
func (s *store) Replicate(ctx context.Context, request *storepb.WriteRequest) (*storepb.WriteReply, error) {
	if len(s.replicas) == 0 {
		return nil, errors.New("the server has no --replica")
	}
	others := make(chan error, len(s.replicas)-1)
	for _, replica := range s.replicas[1:] {
		go func() {
			_, err := replica.Write(ctx, request)
			others <- err
		}()
	}
	reply, err := s.replicas[0].Write(ctx, request)
	for range cap(others) {
		err = errors.Join(err, <-others)
	}
	return reply, err
}

func (s *store) Read(_ context.Context, request *storepb.ReadRequest) (*storepb.ReadReply, error) {
	if size := bench.Size(request.GetSize()); size > bench.MaxSize {
		return nil, fmt.Errorf("a read of %v is over the limit of %v", size, bench.MaxSize)
	}
	return &storepb.ReadReply{Data: s.contents.first(int(request.GetSize()))}, nil
}

func (*store) Append(stream storepb.Store_AppendServer) error {
	var responder bench.Responder
	for {
		record, err := stream.Recv()
		if err != nil {
			return err
		}
		reply := responder.Answer(bench.Tag(record.GetTag()), record.GetData())
		if err := stream.Send(&storepb.Tag{Tag: uint64(reply)}); err != nil {
			return err
		}
	}
}

// Probe answers for the replicas as well, so that CPU time and allocations cover all
// processes. An answer is its question plus a count, and so counts can be added up.
func (s *store) Probe(ctx context.Context, question *storepb.Tag) (*storepb.Tag, error) {
	sum := uint64(new(bench.Responder).Answer(bench.Tag(question.GetTag()), nil))
	for _, replica := range s.replicas {
		answer, err := replica.Probe(ctx, question)
		if err != nil {
			return nil, err
		}
		sum += answer.GetTag() - question.GetTag()
	}
	return &storepb.Tag{Tag: sum}, nil
}

// contents is what reads return, as if from a cache.
type contents struct {
	mu   sync.Mutex
	data []byte // It is replaced to grow, and never changed.
}

func (c *contents) first(n int) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.data) < n {
		// Untouched memory would all be one page of zeros, which is too cheap to copy.
		c.data = bytes.Repeat([]byte{0xa5}, n)
	}
	return c.data[:n]
}
