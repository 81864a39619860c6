package suites

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc"

	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
)

// A nameStore holds each resource's name as its contents.
type nameStore struct {
	bytestream.UnimplementedByteStreamServer
}

func (*nameStore) Read(r *bytestream.ReadRequest, stream bytestream.ByteStream_ReadServer) error {
	return stream.Send(&bytestream.ReadResponse{Data: []byte(r.ResourceName)})
}

func (*nameStore) QueryWriteStatus(_ context.Context, r *bytestream.QueryWriteStatusRequest) (*bytestream.QueryWriteStatusResponse, error) {
	return &bytestream.QueryWriteStatusResponse{CommittedSize: int64(len(r.ResourceName))}, nil
}

func TestByteStream(t *testing.T) {
	server, store := grpcmsgr.NewServer(), &nameStore{}
	server.RegisterWith(func(s *grpc.Server) { bytestream.RegisterByteStreamServer(s, store) })
	client := bytestream.NewByteStreamClient(connect(t, server).ClientConn())

	written, err := client.QueryWriteStatus(patient(t), &bytestream.QueryWriteStatusRequest{ResourceName: "blob"})
	require.NoError(t, err)
	assert.EqualValues(t, 4, written.CommittedSize)
	stream, err := client.Read(patient(t), &bytestream.ReadRequest{ResourceName: "blob"})
	require.NoError(t, err)
	piece, err := stream.Recv()
	require.NoError(t, err)
	assert.Equal(t, "blob", string(piece.Data))
	_, err = stream.Recv()
	assert.Equal(t, io.EOF, err)
}
