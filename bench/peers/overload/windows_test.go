package overload

import (
	"context"
	"testing"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
)

const megabyte = 1e6

// BenchmarkLongerRoundTrip writes 1 MiB objects over a link of 1 Gbit/s whose round trip grows
// to 30 ms. It reports the conn's rate 3 s later, and then that of a new conn.
func BenchmarkLongerRoundTrip(b *testing.B) {
	onBoth(b, func(b *testing.B, s system) {
		link, client := slowLink(b, serve(b, s, service{}), 1000*megabit, 0), s.start(b, service{})
		writing := func() *crew { return keepCalling(b, 16, client.dial(link.Addr().String()), request{size: mib}) }
		writes := writing()
		time.Sleep(spell(500 * time.Millisecond))
		link.Set(testproxy.Config{Rate: 1000 * megabit, Delay: 15 * time.Millisecond})
		time.Sleep(spell(3 * time.Second))
		old := writes.rate(time.Second) * mib / megabyte
		writes.stop()

		writes = writing()
		time.Sleep(spell(time.Second))
		fresh := writes.rate(time.Second) * mib / megabyte
		b.ReportMetric(old, "old-MB/s")
		b.ReportMetric(fresh, "new-MB/s")
		b.ReportMetric(old/max(fresh, 1), "of-new")
	})
}

// BenchmarkBesideIdleStreams has one stream upload at a round trip of 20 ms, and then another,
// after 20 more have each been busy in turn and stayed open.
func BenchmarkBesideIdleStreams(b *testing.B) {
	onBoth(b, func(b *testing.B, s system) {
		var bytes tally
		sink := service{stream: func(_ context.Context, s stream) error { return drain(s, &bytes) }}
		c := dial(b, s, longLink(b, serve(b, s, sink), 20*time.Millisecond))
		// Stopping an upload ends its stream only if that is not to stay open.
		upload := func(staysOpen bool) *crew {
			return startCrew(b, 1, func(busy context.Context, _ *tally) {
				life := busy
				if staysOpen {
					life = b.Context()
				}
				for s, err := c.open(life); err == nil && busy.Err() == nil; {
					_, err = s.Write(zeros[:256*kib])
				}
			})
		}
		rate := func() float64 {
			defer upload(false).stop()
			time.Sleep(spell(500 * time.Millisecond))
			return warmRate(&bytes) / megabyte
		}
		before := rate()
		for range many(20) {
			busy := upload(true)
			time.Sleep(spell(250 * time.Millisecond))
			busy.stop()
		}
		time.Sleep(spell(time.Second))
		reportChange(b, "MB/s", before, rate())
	})
}

// BenchmarkLongStream downloads on one stream at a round trip of 100 ms, by messages and by
// ReadInto with 1 MiB.
func BenchmarkLongStream(b *testing.B) {
	measure := func(b *testing.B, s system, download func(conn) *crew) {
		bytes := download(dial(b, s, longLink(b, serve(b, s, service{stream: endless}), 100*time.Millisecond)))
		time.Sleep(spell(2500 * time.Millisecond))
		b.ReportMetric(bytes.rate(2*time.Second)/megabyte, "MB/s")
	}
	onBoth(b, func(b *testing.B, s system) {
		measure(b, s, func(c conn) *crew { return keepDownloading(b, 1, c) })
	})
	row(b, "msgr-ReadInto", func(b *testing.B) {
		measure(b, systems["msgr"], func(c conn) *crew {
			return startCrew(b, 1, func(ctx context.Context, bytes *tally) {
				page := make([]byte, mib)
				for s, err := c.open(ctx); err == nil; {
					var n int
					n, err = s.(messengerStream).ReadInto(chunkpool.Lend(page, nil))
					bytes.Add(int64(n))
				}
			})
		})
	})
}

// BenchmarkObjectOnNewStream downloads 4 MiB on each of eight streams in turn, at a round trip
// of 50 ms. It reports the median of the last five, in round trips.
func BenchmarkObjectOnNewStream(b *testing.B) {
	const roundTrip, warmUps = 50 * time.Millisecond, 3
	object := service{stream: func(_ context.Context, s stream) (err error) {
		for sent := 0; sent < objectSize && err == nil; sent += 256 * kib {
			_, err = s.Write(zeros[:256*kib])
		}
		return err
	}}
	onBoth(b, func(b *testing.B, s system) {
		c := dial(b, s, longLink(b, serve(b, s, object), spell(roundTrip)))
		all := make(outcomes, warmUps+many(5))
		for i := range all {
			began := time.Now()
			download, err := c.open(lasting(b, 2*time.Second))
			if err == nil {
				err = drain(download, new(tally))
			}
			all[i] = outcome{time.Since(began), err}
		}
		b.ReportMetric(all[warmUps:].millis(0.5)/(roundTrip.Seconds()*1000), "round-trips")
		b.ReportMetric(float64(len(all.failed()))/float64(len(all)), "failed")
	})
}
