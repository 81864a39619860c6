package overload

import (
	"cmp"
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/netconn"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// withFixedWindows are the systems for thousands of streams that nobody reads.
var withFixedWindows = []string{"msgr", "grpc-64k"}

// openUnread opens streams that nobody reads, for up to 5 s, and returns how many.
func openUnread(b *testing.B, c conn, n int) int {
	opened := startCrew(b, 1, func(ctx context.Context, opened *tally) {
		for range n {
			if _, err := c.open(ctx); err == nil {
				opened.Add(1)
			}
		}
	})
	opened.await(lasting(b, 5*time.Second), n)
	return int(opened.Load())
}

// BenchmarkUnreadStreams times reads of 4 KiB on a client's five conns, before and after each
// has opened 4,000 downloads that nobody reads.
func BenchmarkUnreadStreams(b *testing.B) {
	for _, name := range withFixedWindows {
		row(b, name, func(b *testing.B) {
			var writes tally
			addr := serve(b, systems[name], service{limit: 1 << 16, stream: func(_ context.Context, s stream) (err error) {
				for ; err == nil; writes.Add(1) {
					_, err = s.Write(zeros[:64*kib])
				}
				return err
			}})
			client, read := systems[name].start(b, service{}), request{replySize: 4 * kib}
			conns := make([]conn, 5)
			for i := range conns {
				conns[i] = client.dial(addr)
			}
			sampleEach := func() outcomes {
				all := make([]outcomes, len(conns))
				var samplers sync.WaitGroup
				for i, c := range conns {
					samplers.Go(func() { all[i] = sample(b, c, read, 500*time.Millisecond) })
				}
				samplers.Wait()
				return slices.Concat(all...)
			}
			b.ReportMetric(sampleEach().millis(0.5), "before-p50-ms")

			opened := 0
			for _, c := range conns {
				opened += openUnread(b, c, many(4000))
			}
			// Until their windows are full, the streams are busy and not stalled.
			for filling := lasting(b, 15*time.Second); writes.rate(time.Second) > 0 && filling.Err() == nil; { //nolint:revive // The rate takes the time.
			}
			sampleEach() // What was written last is still on its way.
			sampleEach().report(b)
			b.ReportMetric(float64(opened), "streams")
		})
	}
}

type endlessFile struct{}

func (endlessFile) Read(p []byte) (int, error) {
	clear(p) // Memory is not resident until it is written.
	return len(p), nil
}

func copyEndlessFile(_ context.Context, s stream) error {
	_, err := io.Copy(s, endlessFile{})
	return err
}

// BenchmarkPausedDownloads reports the peak memory of a daemon, in a process of its own, whose
// handlers io.Copy to 3,000 streams that nobody reads.
func BenchmarkPausedDownloads(b *testing.B) {
	for _, name := range withFixedWindows {
		row(b, name, func(b *testing.B) {
			daemon := spawn(b, part{System: name, Service: "files", Count: 1})
			b.ReportMetric(float64(openUnread(b, dial(b, systems[name], daemon.addrs[0]), many(3000))), "streams")
			time.Sleep(spell(3 * time.Second))
			daemon.reportPeak()
		})
	}
}

// BenchmarkTeedUploads has two primaries each tee 64 uploads to the same two replicas, one near
// and one 100 ms away. Every daemon runs up to 64 handlers. It reports the shares of the uploads
// that have ended within 5 s, and that have succeeded.
func BenchmarkTeedUploads(b *testing.B) {
	const limit = 64
	onBoth(b, func(b *testing.B, s system) {
		replica := service{limit: limit, stream: func(_ context.Context, s stream) error { return drain(s, new(tally)) }}
		replicas, client := []string{serve(b, s, replica), serve(b, s, replica)}, s.start(b, service{})
		var primaries []conn
		for i := range replicas {
			var near, far conn
			primary := s.start(b, service{limit: limit, stream: func(ctx context.Context, s stream) error { return tee(ctx, s, near, far) }})
			near, far = primary.dial(replicas[i]), primary.dial(longLink(b, replicas[1-i], spell(100*time.Millisecond)))
			primaries = append(primaries, client.dial(primary.listen()))
		}
		var ended, succeeded tally
		for _, c := range primaries {
			startCrew(b, many(limit), func(ctx context.Context, _ *tally) {
				defer ended.Add(1)
				if upload, err := c.open(ctx); err == nil {
					if _, err = upload.Write(zeros[:4*kib]); cmp.Or(err, upload.finish()) == nil {
						succeeded.Add(1)
					}
				}
			})
		}
		uploads := len(primaries) * many(limit)
		ended.await(lasting(b, 5*time.Second), uploads)
		b.ReportMetric(float64(ended.Load())/float64(uploads), "ended")
		b.ReportMetric(float64(succeeded.Load())/float64(uploads), "succeeded")
	})
}

func tee(ctx context.Context, upload stream, near, far conn) error {
	first, firstErr := near.open(ctx)
	second, secondErr := far.open(ctx)
	if err := cmp.Or(firstErr, secondErr); err != nil {
		return err
	}
	for {
		n, err := upload.receive()
		if err != nil {
			return cmp.Or(unlessEOF(err), first.finish(), second.finish())
		}
		if _, err := io.MultiWriter(first, second).Write(zeros[:n]); err != nil {
			return err
		}
	}
}

// BenchmarkSendBeforeReading sends 5,000 messages of 8 B to an echo, and only then reads.
// It reports how many were sent within 3 s, and how many came back.
func BenchmarkSendBeforeReading(b *testing.B) {
	echo := service{stream: func(_ context.Context, s stream) error {
		for {
			n, err := s.receive()
			if err == nil {
				_, err = s.Write(zeros[:n])
			}
			if err != nil {
				return unlessEOF(err)
			}
		}
	}}
	onBoth(b, func(b *testing.B, on system) {
		s, err := dial(b, on, serve(b, on, echo)).open(lasting(b, 3*time.Second))
		require.NoError(b, err)
		sent := repeat(many(5000), func() (int, error) { return s.Write(zeros[:8]) })
		b.ReportMetric(float64(sent), "sent")
		b.ReportMetric(float64(repeat(sent, s.receive)), "echoed")
	})
}

// repeat returns how many of up to n steps came before one failed.
func repeat(n int, step func() (int, error)) (done int) {
	for ; done < n; done++ {
		if _, err := step(); err != nil {
			break
		}
	}
	return done
}

// BenchmarkWatches reports how many of 65,536 watches one conn holds at once, each of which
// has had its first event.
func BenchmarkWatches(b *testing.B) {
	const watches, openers = 1 << 16, 64
	watch := service{limit: watches, stream: func(ctx context.Context, s stream) error {
		if _, err := s.Write(zeros[:64]); err != nil {
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	}}
	onBoth(b, func(b *testing.B, s system) {
		var stopped tally
		c := dial(b, s, serve(b, s, watch))
		held := startCrew(b, openers, func(ctx context.Context, held *tally) {
			defer stopped.Add(1)
			repeat(many(watches/openers), func() (int, error) {
				w, err := c.open(ctx)
				if err == nil {
					_, err = w.receive()
				}
				if err == nil {
					held.Add(1)
				}
				return 0, err
			})
		})
		stopped.await(lasting(b, 15*time.Second), openers)
		b.ReportMetric(float64(held.Load()), "watches")
	})
}

// BenchmarkUnreadNetconn reports how many writes of 100 B a conn takes, up to 100,000, while
// its peer does not read.
func BenchmarkUnreadNetconn(b *testing.B) {
	measure := func(b *testing.B, listener net.Listener, dial func(context.Context, string, string) (net.Conn, error)) {
		defer listener.Close()
		c, err := dial(b.Context(), "tcp", listener.Addr().String())
		require.NoError(b, err)
		defer c.Close()
		peer, err := listener.Accept()
		require.NoError(b, err)
		defer peer.Close()
		b.ReportMetric(float64(repeat(many(100_000), func() (int, error) {
			_ = c.SetWriteDeadline(time.Now().Add(300 * time.Millisecond))
			return c.Write(zeros[:100])
		})), "writes")
	}
	over := func(stack msgr.Stack) func(*testing.B) {
		return func(b *testing.B) {
			network, err := netconn.Open(stack, netconn.Config{})
			require.NoError(b, err)
			tidy(b, "a network", func() { network.Close() })
			listener, err := network.Listen("127.0.0.1:0")
			require.NoError(b, err)
			measure(b, listener, network.DialContext)
		}
	}
	row(b, "shm", over(rdma.Stack{Provider: rdma.SHM}))
	row(b, "tcp", over(tcp.Stack{}))
	row(b, "net", func(b *testing.B) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(b, err)
		measure(b, listener, new(net.Dialer).DialContext)
	})
}
