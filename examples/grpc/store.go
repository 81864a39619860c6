package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/asyncmsgr/asyncmsgr/examples/grpc/storepb"
)

// A store is an ordinary gRPC service. Nothing in this file knows what carries its calls.
type store struct {
	pb.UnimplementedStoreServer
	mu      sync.Mutex
	objects map[string]*pb.Object
}

func newStore() *store { return &store{objects: map[string]*pb.Object{}} }

func (s *store) Put(_ context.Context, object *pb.Object) (*pb.Size, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[object.Name] = object
	return &pb.Size{Bytes: int64(len(object.Data))}, nil
}

func (s *store) Get(_ context.Context, name *pb.Name) (*pb.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	object, found := s.objects[name.Name]
	if !found {
		return nil, status.Errorf(codes.NotFound, "no object is named %q", name.Name)
	}
	return object, nil
}

func (s *store) List(_ *pb.ListRequest, stream grpc.ServerStreamingServer[pb.Name]) error {
	s.mu.Lock()
	names := slices.Sorted(maps.Keys(s.objects))
	s.mu.Unlock()
	for _, name := range names {
		if err := stream.Send(&pb.Name{Name: name}); err != nil {
			return err
		}
	}
	return nil
}

// tour calls each method, and prints what comes back.
func tour(ctx context.Context, client pb.StoreClient, out io.Writer) error {
	for _, object := range []*pb.Object{{Name: "small", Data: []byte("hello")}, {Name: "large", Data: make([]byte, 1<<20)}} {
		size, err := client.Put(ctx, object)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "put %s: %d bytes\n", object.Name, size.Bytes)
	}

	for _, name := range []string{"small", "missing"} {
		object, err := client.Get(ctx, &pb.Name{Name: name})
		if err != nil && status.Code(err) != codes.NotFound {
			return err
		}
		fmt.Fprintf(out, "get %s: %v %q\n", name, status.Code(err), object.GetData())
	}

	names, err := client.List(ctx, &pb.ListRequest{})
	if err != nil {
		return err
	}
	for {
		name, err := names.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		fmt.Fprintln(out, "list:", name.Name)
	}
}
