package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

// ErrFaults means that messages were lost, duplicated, reordered or corrupt.
var ErrFaults = errors.New("delivery was faulty")

var errFinished = errors.New("the run has finished")

const (
	// Above sampledRate replies a second, reading the clock for each would show
	// in the rate, so one in sampledStride is timed. The stride is prime so that
	// it visits every place in a batch.
	sampledRate   = 200_000
	sampledStride = 13

	// dialBatch is how many conns are set up at once. It is less than any listen
	// backlog or limit on handshakes.
	dialBatch = 64

	tick = 200 * time.Millisecond
)

// A run is the state of one call of [Run].
type run struct {
	Workload
	ctx  context.Context // Ends with the first failure as its cause.
	fail context.CancelCauseFunc

	client  Client
	flows   []*Flow
	payload []byte // Of every request that is not checked.

	answers    chan Tag              // To probes, from all flows.
	replies    atomic.Int64          // In this phase, a little out of date.
	probes     atomic.Int64          // Answered so far.
	measured   atomic.Pointer[phase] // Nil until the warm-up is over.
	background sync.WaitGroup
}

// A phase is a spell of load that starts and ends with nothing in flight.
type phase struct {
	start    instant
	duration time.Duration
	count    int64
	stride   uint64
	warming  bool
}

// Run puts w on the server at addr and measures it. If the run breaks off after
// it has connected, or finds faults, there is both an error and a result, which
// has the figures so far. Otherwise an error comes with a zero Result.
func Run(ctx context.Context, system System, addr string, w Workload) (Result, error) {
	if err := w.Validate(); err != nil {
		return Result{}, err
	}
	r := &run{Workload: w.withDefaults()}
	var err error
	if r.client, err = system.NewClient(r.Workload); err != nil {
		return Result{}, err
	}
	r.ctx, r.fail = context.WithCancelCause(ctx)
	r.answers = make(chan Tag, r.Conns*r.flowsPerConn())
	r.payload = make([]byte, r.Size)
	fillPattern(r.payload, 0)

	result := Result{
		Format: Format,
		Setup:  Setup{Dispatch: r.Dispatch, Size: r.Size, Window: r.Window, Conns: r.Conns, Rate: r.Rate, Load: r.Load},
	}
	// The work has a goroutine of its own because only closing the client can
	// end a send that waits for room.
	var used cost
	r.background.Go(r.watch)
	r.background.Go(func() {
		var err error
		if used, err = r.work(addr); err == nil {
			err = errFinished
		}
		r.fail(err)
	})
	<-r.ctx.Done()
	stopped := now()
	r.client.Describe(&result)
	closeErr := r.client.Close()
	r.background.Wait()

	if err = context.Cause(r.ctx); errors.Is(err, errFinished) {
		err = closeErr
	}
	if r.probes.Load() == 0 {
		return Result{}, err
	}
	faults := r.faults(ctx.Err() != nil)
	r.summarize(&result, used, stopped)
	if r.Verify {
		result.Faults = &faults
	}
	if faults != (Faults{}) && (err == nil || r.Verify) {
		err = errors.Join(err, fmt.Errorf("%w: %s", ErrFaults, faults.Summary()))
	}
	return result, err
}

func (r *run) flowsPerConn() int {
	if r.Dispatch == Call {
		return r.Window
	}
	return 1
}

func (r *run) work(addr string) (cost, error) {
	if r.Idle {
		return r.idle(addr)
	}
	if err := r.dial(addr, r.Conns); err != nil {
		return cost{}, err
	}
	p := phase{duration: r.Duration, count: r.Count, stride: 1}
	if r.Warmup > 0 {
		if err := r.load(phase{start: now(), duration: r.Warmup, stride: 1, warming: true}); err != nil {
			return cost{}, err
		}
		replies, elapsed := r.totals(now())
		if !r.Verify && r.Window*r.Conns > 1 && float64(replies)/elapsed.Seconds() > sampledRate {
			p.stride = sampledStride
		}
	}
	return r.meter(func() error {
		p.start = now()
		r.replies.Store(0)
		r.measured.Store(&p)
		return r.load(p)
	})
}

// dial adds n conns, and waits until each has had a reply.
func (r *run) dial(addr string, n int) error {
	for ; n > 0; n -= dialBatch {
		batch := min(n, dialBatch)
		for range batch {
			first, err := r.dialOne(addr)
			if err != nil {
				return err
			}
			if err := first.sender.Send(probeHello, false); err != nil {
				return err
			}
		}
		if _, err := r.await(probeHello, batch); err != nil {
			return err
		}
	}
	return nil
}

// dialOne adds one conn, and returns its first flow.
func (r *run) dialOne(addr string) (*Flow, error) {
	first := len(r.flows)
	if r.Dispatch != Call {
		flow := newFlow(r, first, r.Window)
		r.flows = append(r.flows, flow)
		var err error
		flow.sender, err = r.client.Dial(r.ctx, addr, flow)
		return flow, err
	}
	caller, err := r.client.DialCaller(r.ctx, addr)
	if err != nil {
		return nil, err
	}
	for range r.Window {
		flow := newFlow(r, len(r.flows), 1)
		slot := callSlot{inbox: make(chan Tag, 1), ended: r.ctx.Done()}
		flow.sender = slot
		r.flows = append(r.flows, flow)
		r.background.Go(func() { slot.serve(caller, flow) })
	}
	return r.flows[first], nil
}

// load runs one phase to its end.
func (r *run) load(p phase) error {
	for i, flow := range r.flows {
		o := order{deadline: p.start + instant(p.duration), count: maxSequence, stride: p.stride, warming: p.warming}
		if n := int64(len(r.flows)); p.count != 0 {
			o.deadline, o.count = math.MaxInt64, uint64((p.count+n-1-int64(i))/n)
		}
		flow.orders <- o
	}
	if err := r.sendToAll(probeBegin); err != nil {
		return err
	}
	if r.Rate != 0 {
		if _, err := r.await(probeBegin, len(r.flows)); err != nil {
			return err
		}
		if err := r.pace(p); err != nil {
			return err
		}
	}
	_, err := r.await(probeEnd, len(r.flows))
	return err
}

func (r *run) sendToAll(probe Tag) error {
	for _, flow := range r.flows {
		if err := flow.sender.Send(probe, false); err != nil {
			return err
		}
	}
	return nil
}

// ask puts a question to the server.
func (r *run) ask(probe Tag) (uint64, error) {
	if err := r.flows[0].sender.Send(probe, false); err != nil {
		return 0, err
	}
	return r.await(probe, 1)
}

// tell passes on a probe's answer, without blocking a loop.
func (r *run) tell(answer Tag) {
	r.probes.Add(1)
	select {
	case r.answers <- answer:
	default:
		r.fail(unaskedError(answer))
	}
}

// await waits for n answers to probe, and returns the last.
func (r *run) await(probe Tag, n int) (uint64, error) {
	var answer Tag
	for range n {
		select {
		case answer = <-r.answers:
			if answer.kind() != probe {
				return 0, unaskedError(answer)
			}
		case <-r.ctx.Done():
			return 0, context.Cause(r.ctx)
		}
	}
	return answer.answer(), nil
}

func unaskedError(answer Tag) error {
	return fmt.Errorf("%w: the reply %#016x answers no request", ErrFaults, uint64(answer))
}

// watch reports progress, and fails a run that makes none. It counts ticks, not
// time, so that a process that was itself stopped does not blame its peer.
func (r *run) watch() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	patience := r.Timeout
	switch {
	case r.Idle:
		patience += r.Duration + idleSettling
	case r.Rate != 0:
		patience += time.Second / time.Duration(r.Rate)
	}
	var last int64
	var silence time.Duration
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-ticker.C:
		}
		replies := r.replies.Load()
		if heard := replies + r.probes.Load(); heard != last {
			last, silence = heard, 0
		} else if silence += tick; silence >= patience {
			r.fail(fmt.Errorf("no reply for %v", r.Timeout))
		}
		if p := r.measured.Load(); p != nil && r.Progress != nil {
			r.Progress(p.done(replies), replies)
		}
	}
}

func (p *phase) done(replies int64) float64 {
	if p.count != 0 {
		return float64(replies) / float64(p.count)
	}
	return min(1, float64(now()-p.start)/float64(p.duration))
}

// payloadSize is a function of the tag, so that nothing need remember it.
func (r *run) payloadSize(tag Tag) int {
	switch {
	case tag.isProbe():
		return 0
	case !r.Mixed:
		return int(r.Size)
	}
	random := scramble(uint64(tag &^ tagEmpty))
	limit := r.Size >> (random >> 32 % uint64(bits.Len(uint(r.Size))+1))
	return int(uint64(uint32(random)) % uint64(limit+1))
}
