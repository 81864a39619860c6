package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

const (
	// stepTimeout is a last resort. The stack gives up a silent peer sooner.
	stepTimeout = time.Minute
	// silence is how long a step must have waited before it failed, for the failure
	// to count as no answer. A refusal takes milliseconds.
	silence = 5 * time.Second

	// loadTime is how long each figure is measured for.
	loadTime   = 300 * time.Millisecond
	loadSize   = 1 << 20
	loadWindow = 4

	// manyConns fit in the least memlock limit that the doctor accepts. They are
	// dialled dialsAtOnce at a time.
	manyConns   = 32
	dialsAtOnce = 4
)

// trialConfig is for the messengers at both ends of a trial. Their conns are lossy,
// so that no fault is mended unseen. Without checksums, damage reaches the
// comparison and can be told from other faults.
func trialConfig() msgr.Config {
	return msgr.Config{Insecure: true, Logger: zerolog.Nop(), Loops: 1, NoChecksum: true, MaxMessageSize: 2 * largestProbe, Liveness: stepTimeout / 2}
}

// probeSizes lie on both sides of each power of two, and so of any MTU, inline
// limit, chunk size and READ threshold.
func probeSizes() (sizes []int) {
	for power := 2; power <= 1<<20; power *= 2 {
		sizes = append(sizes, power-1, power+1)
	}
	return append(slices.Compact(sizes), largestProbe)
}

// A tester is the dialler's end of one trial.
type tester struct {
	messenger *msgr.Messenger
	target    netip.AddrPort
	conn      *msgr.Conn
	figures   Figures

	probes   atomic.Uint32
	verified atomic.Uint64 // bytes
}

// attempt runs a step, and returns nil if it passes.
func attempt(ctx context.Context, step Step, run func(context.Context) error) *Failure {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	started := time.Now()
	err := run(ctx)
	if err == nil {
		return nil
	}
	return &Failure{Step: step, Silent: time.Since(started) >= silence, Damaged: errors.Is(err, errDamaged), Error: err.Error()}
}

// run takes the steps from stepConnect on, until one fails.
func (t *tester) run(ctx context.Context) (Figures, *Failure) {
	failure := t.takeSteps(ctx)
	stats := rdma.Networks(t.messenger.Network())[0].Stats()
	t.figures.VerifiedBytes, t.figures.ReadBytes, t.figures.CopiedBytes = t.verified.Load(), stats.BulkBytes, stats.CopiedBytes
	return t.figures, failure
}

func (t *tester) takeSteps(ctx context.Context) *Failure {
	type step struct {
		name Step
		size int
		run  func(context.Context) error
	}
	steps := []step{{name: stepConnect, run: t.connect}}
	for _, size := range probeSizes() {
		steps = append(steps,
			step{stepSend, size, func(ctx context.Context) error { return t.probeSize(ctx, size, 0) }},
			step{stepReceive, size, func(ctx context.Context) error { return t.probeSize(ctx, 0, size) }})
	}
	steps = append(steps, step{name: stepLoad, run: t.measure}, step{name: stepConns, run: t.useManyConns}, step{name: stepReconnect, run: t.reconnect})

	for _, s := range steps {
		if failure := attempt(ctx, s.name, s.run); failure != nil {
			failure.Size = s.size
			return failure
		}
	}
	return nil
}

func (t *tester) dial(ctx context.Context) (*msgr.Conn, error) {
	conn, err := t.messenger.ConnectNew(t.target.String())
	if err != nil {
		return nil, err
	}
	return conn, conn.Ready(ctx)
}

// probe moves so many bytes each way, and checks them.
func (t *tester) probe(ctx context.Context, conn *msgr.Conn, send, receive int) error {
	serial := uint16(t.probes.Add(2))
	p := probe{SendOffset: serial, ReceiveOffset: serial + 1, SendSize: uint32(send), ReceiveSize: uint32(receive)}
	if err := p.exchange(ctx, conn); err != nil {
		return err
	}
	t.verified.Add(uint64(send + receive))
	return nil
}

// probeSize gives a conn of its own to a probe that may go by READ. On a slow link, one that has
// carried small messages would cut it into fragments that are too short for that.
func (t *tester) probeSize(ctx context.Context, send, receive int) error {
	if max(send, receive) < leastReadSize {
		return t.probe(ctx, t.conn, send, receive)
	}
	conn, err := t.dial(ctx)
	if err != nil {
		return err
	}
	if err := t.probe(ctx, conn, send, receive); err != nil {
		return err
	}
	return conn.Close(ctx)
}

func (t *tester) connect(ctx context.Context) (err error) {
	started := time.Now()
	if t.conn, err = t.dial(ctx); err != nil {
		return err
	}
	t.figures.Connect = time.Since(started)
	return nil
}

func (t *tester) measure(ctx context.Context) (err error) {
	var times []time.Duration
	for begun := time.Now(); len(times) == 0 || time.Since(begun) < loadTime; {
		started := time.Now()
		if err := t.probe(ctx, t.conn, 64, 64); err != nil {
			return err
		}
		times = append(times, time.Since(started))
	}
	slices.Sort(times)
	t.figures.RoundTrip = times[len(times)/2]

	if t.figures.SendRate, err = t.rate(ctx, loadSize, 0); err != nil {
		return err
	}
	t.figures.ReceiveRate, err = t.rate(ctx, 0, loadSize)
	return err
}

// rate keeps loadWindow probes in flight, and returns the bytes that they moved in
// a second.
func (t *tester) rate(ctx context.Context, send, receive int) (float64, error) {
	started, before := time.Now(), t.verified.Load()
	err := together(loadWindow, func(int) error {
		for {
			if err := t.probe(ctx, t.conn, send, receive); err != nil || time.Since(started) >= loadTime {
				return err
			}
		}
	})
	if err != nil {
		return 0, err
	}
	return float64(t.verified.Load()-before) / time.Since(started).Seconds(), nil
}

func (t *tester) useManyConns(ctx context.Context) error {
	conns := make([]*msgr.Conn, manyConns)
	for first := 0; first < manyConns; first += dialsAtOnce {
		err := together(dialsAtOnce, func(i int) (err error) {
			conns[first+i], err = t.dial(ctx)
			return err
		})
		if err != nil {
			return fmt.Errorf("with %d conns open: %w", first+1, err)
		}
	}
	err := together(manyConns, func(i int) error {
		if err := t.probe(ctx, conns[i], 20<<10, 20<<10); err != nil {
			return err
		}
		return conns[i].Close(ctx)
	})
	if err == nil {
		t.figures.Conns = manyConns
	}
	return err
}

func (t *tester) reconnect(ctx context.Context) (err error) {
	// Once the small probe is back, the large one is on its way or has arrived.
	// Being cut off is the one failure that it may have.
	var cutOff error
	var inFlight sync.WaitGroup
	inFlight.Go(func() { cutOff = t.probe(ctx, t.conn, loadSize, loadSize) })
	err = t.probe(ctx, t.conn, 1, 1)
	t.conn.MarkDown()
	inFlight.Wait()
	if errors.Is(cutOff, msgr.ErrClosed) {
		cutOff = nil
	}
	if err := cmp.Or(err, cutOff); err != nil {
		return err
	}

	started := time.Now()
	if t.conn, err = t.dial(ctx); err != nil {
		return err
	}
	t.figures.Reconnect = time.Since(started)
	return t.probe(ctx, t.conn, loadSize, loadSize)
}

// together runs count jobs at once, and returns the first of their errors.
func together(count int, job func(i int) error) error {
	errs := make([]error, count)
	var jobs sync.WaitGroup
	for i := range count {
		jobs.Go(func() { errs[i] = job(i) })
	}
	jobs.Wait()
	return cmp.Or(errs...)
}
