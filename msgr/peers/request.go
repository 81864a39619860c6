package peers

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// requestFor returns a message of our own for the peer at i, with the caller's payloads.
func requestFor(each func(i int) *msgr.Message, i int) (*msgr.Message, error) {
	request := each(i)
	if request == nil {
		return nil, notRun{fmt.Errorf("peers: %w: each(%d) returned nil", msgr.CodeInvalidArgument, i)}
	}
	request = request.ShallowCopy()
	request.FailFast = true
	return request, nil
}

func calling(request *msgr.Message) Attempt {
	return func(ctx context.Context, _ Peer, conn *msgr.Conn) (*msgr.Message, error) {
		return conn.Call(ctx, request)
	}
}

// callingAside is for a request whose Into is not the attempt's to write to. It takes that out, and
// returns it for whoever copies the reply there.
func callingAside(request *msgr.Message) (_ Attempt, into []byte) {
	room := request.Into.Len()
	if room == 0 {
		return calling(request), nil
	}
	into, request.Into = request.Into.Bytes(), chunkpool.Buf{}
	return func(ctx context.Context, _ Peer, conn *msgr.Conn) (*msgr.Message, error) {
		reply, err := conn.Call(ctx, request)
		if err == nil && len(reply.Data) > room {
			defer reply.Release()
			return nil, fmt.Errorf("peers: %w: the reply has %d bytes of data, and Into has room for %d", msgr.ErrTooLarge, len(reply.Data), room)
		}
		return reply, err
	}, into
}

// detach makes a request independent of its caller's memory, until it is freed. What it has in common
// with the last one that was detached, which may be nil, is not copied again. Nor is a pool's buffer.
func detach(request, last *msgr.Message) {
	if last == nil {
		last = &msgr.Message{}
	}
	own := func(b, copied []byte) []byte {
		if bytes.Equal(b, copied) {
			return copied
		}
		return bytes.Clone(b)
	}
	request.Front, request.Middle, request.Data = own(request.Front, last.Front), own(request.Middle, last.Middle), own(request.Data, last.Data)
	request.Bufs = slices.Clone(request.Bufs)
	for i, buf := range request.Bufs {
		switch {
		case !buf.IsLent():
			request.Bufs[i] = buf.Share()
		case i < len(last.Bufs) && last.Bufs[i].IsLent():
			request.Bufs[i] = chunkpool.Lend(own(buf.Bytes(), last.Bufs[i].Bytes()), nil)
		default:
			request.Bufs[i] = chunkpool.Lend(bytes.Clone(buf.Bytes()), nil)
		}
	}
	for key, values := range request.Metadata {
		request.Metadata[key] = slices.Clone(values)
	}
}

func free(detached *msgr.Message) {
	for _, buf := range detached.Bufs {
		buf.Release()
	}
	detached.Bufs = nil
}

func sizeOf(m *msgr.Message) int {
	size := len(m.Front) + len(m.Middle) + len(m.Data)
	for _, buf := range m.Bufs {
		size += buf.Len()
	}
	for key, values := range m.Metadata {
		for _, value := range values {
			size += len(key) + len(value)
		}
	}
	return size
}
