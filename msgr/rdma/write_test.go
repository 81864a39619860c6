//go:build linux

package rdma

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A spy notes the lists that are posted to a queue pair.
type spy struct {
	verbs.QP
	lists [][]posting
}

type posting struct {
	inline    int
	segments  [][]byte
	signalled bool
}

func (s *spy) PostSends(sends []verbs.Send) (int, error) {
	var list []posting
	for _, send := range sends {
		p := posting{inline: len(send.Inline), signalled: send.Signalled}
		for _, segment := range send.Segments {
			p.segments = append(p.segments, segment.Bytes)
		}
		list = append(list, p)
	}
	s.lists = append(s.lists, list)
	return s.QP.PostSends(sends)
}

// posts returns the lists that one Write of the pieces posts.
func (p *probe) posts(pieces ...chunkpool.Buf) (lists [][]posting) {
	p.until("credits", func() bool { return p.inner().flow.data.held > 0 })
	p.do(func() {
		s := p.inner()
		spy := &spy{QP: s.qp}
		for _, piece := range pieces {
			p.unsent.Append(piece)
		}
		s.qp = spy
		assert.NoError(p.t, p.Write(&p.unsent))
		s.qp, lists = spy.QP, spy.lists
	})
	return lists
}

func TestShortSendsArePulledUp(t *testing.T) {
	client, server := newPair(t, Stack{Provider: SHM, TracePullUps: true})
	const longest = defaultPullUp - 1 - headerSize
	data := noise(longest + 1)

	send := client.posts(client.buffer(data[:100]), client.buffer(data[100:longest]))[0][0]
	assert.Equal(t, defaultPullUp-1, send.inline)
	server.expect(data[:longest])

	send = client.posts(client.buffer(data[:100]), client.buffer(data[100:]))[0][0]
	assert.Len(t, send.segments, 3, "one byte more is gathered")
	server.expect(data)

	assert.EqualValues(t, 1, client.Stats().PullUps)
	assert.EqualValues(t, longest, client.Stats().PullUpBytes)
	assert.Contains(t, client.log.String(), `"level":"trace","length":503`)
}

func TestThePullUpLengthIsASetting(t *testing.T) {
	for length, want := range map[int]uint64{-1: 0, 4096: 2} {
		client, server := newPair(t, Stack{Provider: SHM, PullUp: length})
		client.transfer(server, noise(10))
		client.transfer(server, noise(3000))
		assert.Equal(t, want, client.Stats().PullUps)
	}
}

func TestTooManyPiecesArePulledUp(t *testing.T) {
	client, server := newPair(t, rigged{card: &shm.Provider{Profile: shm.Profile{MaxSegments: 3}}})
	data := noise(600)
	for pieces, segments := range map[int]int{2: 3, 3: 1} {
		var list []chunkpool.Buf
		for range pieces {
			list = append(list, client.buffer(data))
		}
		assert.Len(t, client.posts(list...)[0][0].segments, segments)
		server.expect(bytes.Repeat(data, pieces))
	}
	assert.EqualValues(t, 1, client.Stats().PullUps)
	assert.EqualValues(t, 3*len(data), client.Stats().PullUpBytes)
}

func TestSendsGatherInListsOfThePeersChunks(t *testing.T) {
	const chunkSize = 2048
	client, server := newNode(t, onSHM).connect(newNode(t, Stack{Provider: SHM, ChunkSize: chunkSize}))
	data := noise(3000)
	piece := client.buffer(data)
	first := &piece.Bytes()[0]

	lists := client.posts(piece)
	require.Len(t, lists, 1)
	require.Len(t, lists[0], 2)
	assert.Same(t, first, &lists[0][0].segments[1][0], "not a copy")
	assert.Len(t, lists[0][0].segments[1], chunkSize-headerSize)
	assert.True(t, lists[0][1].signalled, "the last of a burst frees its memory")
	server.expect(data)
	assert.Zero(t, client.Stats().Copies)
	client.until("the chunk", func() bool { return client.inner().sends.held.Len() == 0 })
}

func TestOneInlineSendInEachQuarterIsSignalled(t *testing.T) {
	client, server := newPair(t, Stack{Provider: SHM, MaxCredits: 64})
	var sends []posting
	for range 64 {
		sends = append(sends, client.posts(client.buffer([]byte("x")))[0]...)
		server.expect([]byte("x"))
		server.transfer(client, []byte("y"))
	}
	signalled := len(slices.DeleteFunc(sends, func(p posting) bool { return !p.signalled }))
	assert.LessOrEqual(t, signalled, 8, "a send of credits alone may shift the count")
	assert.Positive(t, signalled)
}

func TestLentMemoryIsCopiedAndCounted(t *testing.T) {
	client, server := newPair(t, onSHM)
	data := noise(100 << 10)
	client.send(chunkpool.Lend(data, nil).AsBulk())
	server.expect(data)
	assert.EqualValues(t, len(data), client.Stats().CopiedBytes)
}

func TestAdoptedMemoryIsSentAndReadInto(t *testing.T) {
	const size = 100 << 10
	mem, err := unix.Mmap(-1, 0, 2*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, unix.Munmap(mem)) })
	region, forget := chunkpool.Adopt(mem)
	t.Cleanup(forget)
	client, server := newPair(t, onSHM)

	data := noise(size)
	copy(mem, data)
	client.send(region.Lend(0, size, nil).AsBulk())
	server.expect(data)

	client.send(client.buffer(data).AsBulk())
	dst := region.Lend(size, size, nil)
	defer dst.Release()
	server.until("the buffer", func() bool {
		_, err := server.ReadBulk(dst)
		return err == nil
	})
	assert.Equal(t, data, mem[size:])
	assert.Zero(t, server.Stats().CopiedBytes)
}
