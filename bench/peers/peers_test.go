package main

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/frame"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/systemtest"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

func TestPeers(t *testing.T) {
	for _, peer := range peers {
		t.Run(peer.Name, func(t *testing.T) {
			if peer.Name == "netpoll" && testenv.Race() {
				t.Skip("under the race detector netpoll swaps its buffers for others")
			}
			systemtest.Run(t, peer.New(true), bench.Fast)
			if peer.Calls {
				systemtest.Run(t, peer.New(true), bench.Call)
			}
		})
	}
}

func TestGnetSessionTakesAnySplit(t *testing.T) {
	var stream, want []byte
	for tag, payload := range []string{"", "a", "a payload longer than a header", ""} {
		stream = append(frame.AppendHeader(stream, uint64(tag), []byte(payload), true), payload...)
		want = frame.AppendReply(want, uint64(tag))
	}
	for size := 1; size <= len(stream); size++ {
		var session gnetSession
		for piece := range slices.Chunk(stream, size) {
			require.NoError(t, session.take(piece))
		}
		assert.Equal(t, want, session.replies, "in pieces of %d", size)
	}

	stream[2*frame.HeaderLen] ^= 1
	assert.ErrorIs(t, new(gnetSession).take(stream), frame.ErrChecksum)
}
