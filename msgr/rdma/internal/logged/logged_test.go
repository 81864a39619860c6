//go:build linux

package logged

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/wrlog"
)

// A script is a device whose completions a test dictates. Its clock, if it has
// one, gains a microsecond at each reading.
type script struct {
	verbs.Device
	clock     time.Duration
	lastQP    verbs.QPNumber
	completed []verbs.Completion
	refuse    int // how many requests at the end of a batch
}

type (
	scriptCQ struct {
		verbs.CQ
		script *script
	}
	scriptQP struct {
		verbs.QP
		script *script
		number verbs.QPNumber
	}
)

func (s *script) CreateCQ(verbs.CQConfig) (verbs.CQ, error) { return scriptCQ{script: s}, nil }

func (s *script) Clock() (time.Duration, bool) {
	if s.clock != 0 {
		s.clock += time.Microsecond
	}
	return s.clock, s.clock != 0
}

func (c scriptCQ) CreateSRQ(int) (verbs.SRQ, error) { return scriptQP{script: c.script}, nil }

func (c scriptCQ) CreateQP(verbs.QPConfig) (verbs.QP, error) {
	c.script.lastQP++
	return scriptQP{script: c.script, number: c.script.lastQP}, nil
}

func (c scriptCQ) Poll(dst []verbs.Completion) (int, error) {
	return copy(dst, c.script.completed), nil
}

func (q scriptQP) Endpoint() verbs.Endpoint                    { return verbs.Endpoint{QP: q.number} }
func (q scriptQP) PostSends(s []verbs.Send) (int, error)       { return len(s) - q.script.refuse, nil }
func (q scriptQP) PostReads(r []verbs.Read) (int, error)       { return len(r) - q.script.refuse, nil }
func (q scriptQP) PostReceives(r []verbs.Receive) (int, error) { return len(r) - q.script.refuse, nil }
func (q scriptQP) Close() error                                { return nil }

type fixture struct {
	script
	ring   *Ring
	cq     verbs.CQ
	polled [8]verbs.Completion
}

func newFixture(tb testing.TB, order int) *fixture {
	ring, err := NewRing(order)
	require.NoError(tb, err)
	tb.Cleanup(ring.Close)
	f := &fixture{ring: ring}
	f.cq, err = Wrap(&f.script, ring).CreateCQ(verbs.CQConfig{})
	require.NoError(tb, err)
	return f
}

func (f *fixture) newQP(srq verbs.SRQ) verbs.QP {
	qp, _ := f.cq.CreateQP(verbs.QPConfig{SendDepth: 4, ReceiveDepth: 4, SRQ: srq})
	return qp
}

func (f *fixture) complete(completions ...verbs.Completion) {
	f.completed = append(f.completed[:0], completions...)
	_, _ = f.cq.Poll(f.polled[:])
}

func (f *fixture) send(qp verbs.QP, sends ...verbs.Send) { _, _ = qp.PostSends(sends) }

func (f *fixture) receive(to verbs.Receiver, ids ...verbs.RequestID) {
	for _, id := range ids {
		_, _ = to.PostReceives([]verbs.Receive{{ID: id}})
	}
}

// lines gives each entry as "queue pair, opcode, id, bytes", and its marks.
func (f *fixture) lines() (lines []string) {
	for _, e := range f.ring.Dump().Entries {
		line := fmt.Sprintf("%d %s %d %d", e.QueuePair, e.Opcode, e.ID, e.Bytes)
		if e.Unsignalled {
			line += " unsignalled"
		}
		if e.Error != "" {
			line += " failed"
		}
		lines = append(lines, line)
	}
	return lines
}

func bytes(n int) verbs.Segment { return verbs.Segment{Bytes: make([]byte, n)} }

func TestUnsignalledSendsAreLoggedWhenRetired(t *testing.T) {
	f := newFixture(t, 4)
	qp := f.newQP(nil)
	f.send(qp, verbs.Send{ID: 1, Inline: make([]byte, 10)})
	_, _ = qp.PostReads([]verbs.Read{{ID: 2, Into: bytes(4096)}})
	f.send(qp, verbs.Send{ID: 3, Segments: []verbs.Segment{bytes(5), bytes(6)}, Signalled: true}, verbs.Send{ID: 4})

	f.complete(verbs.Completion{ID: 2, QP: 1, Op: verbs.OpRead})
	assert.Equal(t, []string{"1 read 1 4096"}, f.lines(), "a READ retires no send")

	f.complete(verbs.Completion{ID: 3, QP: 1, Op: verbs.OpSend})
	f.send(qp, verbs.Send{ID: 4, Signalled: true})
	f.complete(verbs.Completion{ID: 4, QP: 1, Op: verbs.OpSend})
	assert.Equal(t, []string{"1 read 1 4096", "1 send 0 10 unsignalled", "1 send 2 11", "1 send 3 0 unsignalled", "1 send 0 0"}, f.lines())
}

func TestTimes(t *testing.T) {
	const µs = time.Microsecond
	f := newFixture(t, 4)
	f.clock = 100 * µs
	qp := f.newQP(nil)
	f.receive(qp, 7, 8)
	f.send(qp, verbs.Send{ID: 1}, verbs.Send{ID: 2, Signalled: true})
	f.clock = 200 * µs
	f.complete(
		verbs.Completion{ID: 2, QP: 1, Op: verbs.OpSend, DeviceTime: 150 * µs},
		verbs.Completion{ID: 7, QP: 1, Op: verbs.OpReceive, DeviceTime: 160 * µs},
		verbs.Completion{ID: 8, QP: 1, Op: verbs.OpReceive, DeviceTime: time.Hour}, // before the clock wrapped
	)

	entries := f.ring.Dump().Entries
	require.Len(t, entries, 4)
	for i, want := range []struct {
		posted, completed, polled time.Duration
		wait                      *time.Duration
	}{
		{103 * µs, 0, 201 * µs, nil},
		{103 * µs, 150 * µs, 201 * µs, new(51 * µs)},
		{101 * µs, 160 * µs, 202 * µs, new(42 * µs)},
		{102 * µs, time.Hour, 203 * µs, nil},
	} {
		e := entries[i]
		assert.Equal(t, []time.Duration{want.posted, want.completed, want.polled}, []time.Duration{e.DevicePosted, e.DeviceCompleted, e.DevicePolled})
		assert.Equal(t, want.wait, e.CQWait)
		assert.Positive(t, e.Posted)
		assert.Equal(t, e.Polled, e.Posted+e.PostToPoll)
	}
}

func TestNoClockMeansNoDeviceTimes(t *testing.T) {
	f := newFixture(t, 4)
	f.receive(f.newQP(nil), 7)
	f.complete(verbs.Completion{ID: 7, QP: 1, Op: verbs.OpReceive, Length: 9})
	e := f.ring.Dump().Entries[0]
	assert.Equal(t, wrlog.Entry{QueuePair: 1, Opcode: wrlog.OpRecv, ID: 1, Bytes: 9, Posted: e.Posted, Polled: e.Polled, PostToPoll: e.PostToPoll}, e)
}

func TestSharedReceivesCompleteInAnyOrder(t *testing.T) {
	f := newFixture(t, 4)
	f.clock = time.Second
	srq, _ := f.cq.CreateSRQ(4)
	f.newQP(srq)
	f.newQP(srq)
	f.receive(srq, 10, 11, 12)
	f.complete(
		verbs.Completion{ID: 11, QP: 2, Op: verbs.OpReceive, Length: 2},
		verbs.Completion{ID: 12, QP: 2, Op: verbs.OpReceive, Length: 3},
		verbs.Completion{ID: 10, QP: 1, Op: verbs.OpReceive, Length: 1},
	)
	assert.Equal(t, []string{"2 recv 1 2", "2 recv 2 3", "1 recv 1 1"}, f.lines())
	for _, e := range f.ring.Dump().Entries {
		assert.Equal(t, time.Second+time.Duration(e.Bytes)*time.Microsecond, e.DevicePosted)
	}

	for id := range verbs.RequestID(100) {
		f.receive(srq, id)
	}
	first, _ := f.cq.(*cq).qps.Load(verbs.QPNumber(1))
	assert.Equal(t, 8, first.(*qp).receives.pending.requests.Len(), "receives that never complete are forgotten")
}

func TestFailures(t *testing.T) {
	f := newFixture(t, 4)
	qp := f.newQP(nil)
	f.receive(qp, 7)
	_, _ = qp.PostReads([]verbs.Read{{ID: 8, Into: bytes(1)}})
	f.refuse = 1
	f.send(qp, verbs.Send{ID: 1}, verbs.Send{ID: 2}, verbs.Send{ID: 3})
	for _, id := range []verbs.RequestID{2, 3, 7, 8} {
		f.complete(verbs.Completion{ID: id, QP: 1, Status: verbs.Flushed, Op: verbs.OpSend, Length: 99})
	}
	want := []string{"1 send 1 0 unsignalled", "1 send 2 0 failed", "1 recv 1 0 failed", "1 read 0 1 failed"}
	assert.Equal(t, want, f.lines())

	require.NoError(t, qp.Close())
	f.complete(verbs.Completion{ID: 9, QP: 1, Status: verbs.Flushed})
	assert.Equal(t, want, f.lines())
}

func TestRingKeepsTheNewest(t *testing.T) {
	f := newFixture(t, 2)
	ids := func() (ids []uint64) {
		for _, e := range f.ring.Dump().Entries {
			require.Equal(t, e.Seq, e.ID)
			ids = append(ids, e.ID)
		}
		return ids
	}
	assert.Empty(t, ids())
	for id := range uint64(7) {
		f.ring.add([]record{{id: id}})
	}
	assert.Equal(t, []uint64{3, 4, 5, 6}, ids())
	f.ring.Clear()
	assert.Empty(t, ids())
	f.ring.add([]record{{id: 7}})
	assert.Equal(t, []uint64{7}, ids())
	f.ring.Close()
	f.ring.add([]record{{id: 8}})
	assert.Empty(t, ids())

	_, err := NewRing(MaxOrder + 1)
	assert.ErrorContains(t, err, "from 0 to 22")
}

func TestDumpWhileWriting(t *testing.T) {
	ring := newFixture(t, 14).ring
	ring.add([]record{{}})
	stop := make(chan struct{})
	var writer sync.WaitGroup
	defer writer.Wait()
	defer close(stop)
	writer.Go(func() {
		for id := uint64(1); ; id++ {
			select {
			case <-stop:
				return
			default:
				ring.add([]record{{id: id}})
			}
		}
	})
	for wrapped := 0; wrapped < 5; {
		entries := ring.Dump().Entries
		require.NotEmpty(t, entries)
		for i, e := range entries {
			if e.ID != e.Seq || e.Seq != entries[0].Seq+uint64(i) {
				t.Fatalf("entry %d of a dump from %d is %+v", i, entries[0].Seq, e)
			}
		}
		if entries[0].Seq > 0 {
			wrapped++
		}
	}
}

// roundTrip returns a function that logs one send and one receive.
func roundTrip(tb testing.TB) func() {
	f := newFixture(tb, 12)
	qp := f.newQP(nil)
	sends, receives := []verbs.Send{{ID: 1, Signalled: true}}, []verbs.Receive{{ID: 2}}
	return func() {
		_, _ = qp.PostReceives(receives)
		_, _ = qp.PostSends(sends)
		f.complete(verbs.Completion{ID: 1, QP: 1, Op: verbs.OpSend}, verbs.Completion{ID: 2, QP: 1, Op: verbs.OpReceive})
	}
}

func TestLoggingAllocatesNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(100, roundTrip(t)))
}

func BenchmarkSendAndReceive(b *testing.B) {
	for run := roundTrip(b); b.Loop(); {
		run()
	}
}
