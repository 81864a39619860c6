package overload

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

var (
	small  = request{size: 64}
	urgent = request{size: 64, priority: msgr.PriorityHigh}
)

func secureConfig(b *testing.B) msgr.Config {
	auth, err := cephx.New("osd.1", cephx.Keyring{"osd.1": {Key: cephx.GenerateKey()}})
	require.NoError(b, err)
	return msgr.Config{Auth: []msgr.Auth{auth}}
}

// timeBesideBulk times a request on a link that is busy, and reports what the link carried meanwhile.
func timeBesideBulk(b *testing.B, link *testproxy.Proxy, c conn, r request, d time.Duration) {
	time.Sleep(spell(1500 * time.Millisecond))
	before, began := link.Stats(), time.Now()
	sample(b, c, r, d).report(b)
	after := link.Stats()
	b.ReportMetric(float64(after.ToTarget+after.ToClient-before.ToTarget-before.ToClient)/megabit/time.Since(began).Seconds(), "bulk-Mbit/s")
}

// BenchmarkUrgentBesideWrites times urgent calls on a conn that two callers keep full of 64 MiB
// writes, at 400 Mbit/s.
func BenchmarkUrgentBesideWrites(b *testing.B) {
	measure := func(b *testing.B, s system) {
		link := slowLink(b, serve(b, s, service{}), 400*megabit, 0)
		c := dial(b, s, link.Addr().String())
		keepCalling(b, 2, c, request{size: 64 * mib})
		timeBesideBulk(b, link, c, urgent, 3*time.Second)
	}
	onBoth(b, measure)
	row(b, "msgr-secure", func(b *testing.B) { measure(b, messengerSystem{tcp.Stack{}, secureConfig(b)}) })
	row(b, "msgr-multipath", func(b *testing.B) { measure(b, messengerSystem{stack: multipath.Stack{}}) })
}

// BenchmarkUrgentBesideReads times urgent calls beside 64 reads of 4 MiB, at 1 Gbit/s. In the
// nested row, all the calls on that link are made by the handlers of a primary.
func BenchmarkUrgentBesideReads(b *testing.B) {
	read := request{replySize: objectSize}
	onBoth(b, func(b *testing.B, s system) {
		link := slowLink(b, serve(b, s, service{}), 1000*megabit, 0)
		c := dial(b, s, link.Addr().String())
		keepCalling(b, many(64), c, read)
		timeBesideBulk(b, link, c, urgent, 2*time.Second)
	})
	row(b, "msgr-nested", func(b *testing.B) {
		s := systems["msgr"]
		link := slowLink(b, serve(b, s, service{}), 1000*megabit, 0)
		var replica conn
		primary := s.start(b, service{work: func(ctx context.Context, r request) error {
			if r.priority != urgent.priority {
				r = read
			}
			return replica.call(ctx, r)
		}})
		replica = primary.dial(link.Addr().String())
		c := dial(b, s, primary.listen())
		keepCalling(b, many(64), c, small)
		timeBesideBulk(b, link, c, urgent, 2*time.Second)
	})
}

// BenchmarkSmallBesideDownloads times small calls, with no priority, beside eight downloads on
// their conn, at 400 Mbit/s and a round trip of 1 ms.
func BenchmarkSmallBesideDownloads(b *testing.B) {
	onBoth(b, func(b *testing.B, s system) {
		link := slowLink(b, serve(b, s, service{stream: endless}), 400*megabit, time.Millisecond)
		c := dial(b, s, link.Addr().String())
		keepDownloading(b, 8, c)
		time.Sleep(spell(1500 * time.Millisecond)) // The windows take longer to grow.
		timeBesideBulk(b, link, c, small, 2*time.Second)
	})
}

// BenchmarkSlowAuthorize times calls through renewals, twice a second, at each of which the
// server's Authorize takes 400 ms.
func BenchmarkSlowAuthorize(b *testing.B) {
	row(b, "msgr", func(b *testing.B) {
		var asked tally
		client := messengerSystem{tcp.Stack{}, secureConfig(b)}
		server := client
		server.config.MaxAuthAge = time.Second
		server.config.Authorize = func(msgr.Peer) error {
			if asked.Add(1) > 1 {
				time.Sleep(400 * time.Millisecond)
			}
			return nil
		}
		c := dial(b, client, serve(b, server, service{}))
		require.NoError(b, c.call(lasting(b, testenv.Patience), small))
		sample(b, c, small, 3*time.Second).report(b)
		b.ReportMetric(float64(asked.Load()-1), "renewals")
	})
}
