package overload

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const (
	writeSize = mib
	// diskRate is in writes a second. Each write goes to both disks, so it is the most
	// that the store can serve too.
	diskRate = 200
	// storeClients, at a ConnReceive each, are twice what it takes to fill a Receive.
	storeClients = 8
)

// BenchmarkStore offers writes to two primaries that replicate to each other, at rising
// multiples of what their disks can take, with default settings. It reports:
//
//   - writes/s, those that were completed, and of-best, their share of the best so far;
//   - failed, the share of all writes that got an error;
//   - in-flight-MiB, the writes that were waiting for their answer at the end;
//   - received-MiB, what the two primaries then held together.
func BenchmarkStore(b *testing.B) {
	warmUp, period := 2*time.Second, 3*time.Second
	if testing.Short() {
		warmUp, period = 0, 100*time.Millisecond
	}
	best := 1 / period.Seconds()
	for _, load := range []float64{1, 2, 4} {
		b.Run(fmt.Sprintf("load=%v", load), func(b *testing.B) {
			s := startStore(b)
			stop := s.offer(b, load*diskRate)
			defer stop()
			time.Sleep(warmUp)
			before := s.completed.Load()
			for b.Loop() {
				time.Sleep(period)
			}
			rate := float64(s.completed.Load()-before) / b.Elapsed().Seconds()
			best = max(best, rate)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(rate, "writes/s")
			b.ReportMetric(float64(s.failed.Load())/float64(s.offered.Load()), "failed")
			b.ReportMetric(rate/best, "of-best")
			b.ReportMetric(float64(s.offered.Load()-s.completed.Load()-s.failed.Load())*writeSize/mib, "in-flight-MiB")
			b.ReportMetric(float64(s.received())/mib, "received-MiB")
		})
	}
}

// A store is two primaries, and a conn from each client to each of them.
type store struct {
	primaries                  [2]*msgr.Messenger
	conns                      []*msgr.Conn
	offered, completed, failed atomic.Int64
}

func startStore(b *testing.B) *store {
	s := &store{}
	var muxes [2]msgr.Mux
	var addrs [2]string
	for i := range s.primaries {
		s.primaries[i] = start(b, tcp.Stack{}, msgr.Config{Dispatcher: &muxes[i]})
		addrs[i] = listen(b, s.primaries[i])
	}
	for i, m := range s.primaries {
		p := &primary{replica: connect(b, m, addrs[1-i])}
		muxes[i].Handle(typeWrite, inGoroutine(p.write))
		muxes[i].Handle(typeReplicate, inGoroutine(p.replicate))
	}
	for range storeClients {
		client := start(b, tcp.Stack{}, msgr.Config{})
		s.conns = append(s.conns, connect(b, client, addrs[0]), connect(b, client, addrs[1]))
	}
	return s
}

// offer starts so many writes a second, however few have been answered.
func (s *store) offer(b *testing.B, rate float64) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	block, interval := make([]byte, writeSize), time.Duration(float64(time.Second)/rate)
	var writers sync.WaitGroup
	write := func(conn *msgr.Conn) {
		reply, err := conn.Call(ctx, &msgr.Message{Type: typeWrite, Data: block})
		if err != nil {
			s.failed.Add(1)
			return
		}
		reply.Release()
		s.completed.Add(1)
	}
	writers.Go(func() {
		for due := time.Now(); ctx.Err() == nil; due = due.Add(interval) {
			time.Sleep(time.Until(due))
			conn := s.conns[int(s.offered.Add(1))%len(s.conns)]
			writers.Go(func() { write(conn) })
		}
	})
	return func() {
		cancel()
		writers.Wait()
	}
}

func (s *store) received() (bytes int) {
	for _, m := range s.primaries {
		bytes += m.Stats().ReceiveQueue.Bytes
	}
	return bytes
}

func inGoroutine(handle msgr.DispatcherFunc) msgr.DispatcherFunc {
	return func(ctx context.Context, m *msgr.Message) error {
		m.Retain()
		go func() {
			defer m.Release()
			_ = handle(ctx, m) // Release fails a call that has no answer.
		}()
		return nil
	}
}

type primary struct {
	disk    disk
	replica *msgr.Conn
}

func (p *primary) write(ctx context.Context, m *msgr.Message) error {
	written := p.disk.write()
	reply, err := p.replica.Call(ctx, &msgr.Message{Type: typeReplicate, Data: m.Data})
	if err != nil {
		return err
	}
	reply.Release()
	<-written
	return m.Reply(ctx, &msgr.Message{})
}

func (p *primary) replicate(ctx context.Context, m *msgr.Message) error {
	<-p.disk.write()
	return m.Reply(ctx, &msgr.Message{})
}

// A disk does one write after another, at diskRate.
type disk struct {
	mu   sync.Mutex
	free time.Time
}

func (d *disk) write() (done <-chan time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	wait := max(time.Until(d.free), 0) + time.Second/diskRate
	d.free = time.Now().Add(wait)
	return time.After(wait)
}
