package main

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func TestTopShowsWhatEachTypeDidInTheInterval(t *testing.T) {
	histogram := func(bucket int, n uint64) (h msgr.Histogram) {
		h.Buckets[20], h.Buckets[bucket] = 1000, n // The slow ones were earlier.
		return h
	}
	at := func(seconds int64, n uint64) sample {
		s := sample{taken: time.Unix(seconds, 0)}
		s.status.Served = []msgr.ServedStats{
			{TypeStats: msgr.TypeStats{Type: 1}, Queued: histogram(1, 100*n), Handler: histogram(11, 100*n)},
			{TypeStats: msgr.TypeStats{Type: 2}, Queued: histogram(1, 5), Handler: histogram(1, 5)},
		}
		failed := msgr.TypeStats{Other: true, Errors: map[msgr.Code]uint64{msgr.CodeNotFound: 3 * n, msgr.CodeAborted: 9}}
		s.status.Called = []msgr.CalledStats{{TypeStats: failed, Latency: histogram(3, 4*n)}}
		return s
	}
	assert.Regexp(t, `\nother +called +2.0 +6µs +7.96µs +- +- +1.5 not-found\n`+
		`1 +served +50.0 +1.54ms +2.04ms +1.5µs +1.99µs +-\n$`, newReport(at(0, 1), at(2, 2), rowLimits{conns: 1, types: 5}).String())
	assert.Len(t, newReport(at(0, 1), at(2, 2), rowLimits{conns: 1, types: 1}).Types, 1)
	assert.InDelta(t, (1000+100)/2, newReport(at(0, 2), at(2, 1), rowLimits{conns: 1, types: 2}).Types[1].Rate, 0.01, "after a restart")
}

func TestTopReadsTypesFromTheDaemon(t *testing.T) {
	r := newAdminRig(t, tcp.Stack{})
	var before, after sample
	require.NoError(t, json.Unmarshal([]byte(r.run(cli.OK, "status --json")), &before.status))
	r.call()
	require.NoError(t, json.Unmarshal([]byte(r.run(cli.OK, "status --json")), &after.status))
	after.taken = before.taken.Add(time.Second)
	assert.Regexp(t, `\n0 +called +1.0 +[\d.]+[µm]?s `, newReport(before, after, rowLimits{conns: 1, types: 1}).String())
	r.run(cli.BadUsage, "top --types -1")
}
