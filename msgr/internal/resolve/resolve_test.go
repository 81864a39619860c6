package resolve_test

import (
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/resolve"
)

// A dialler finds that IPv4 swallows its packets, and that IPv6 refuses.
type dialler struct {
	tried  []resolve.Attempt
	failed chan error
}

func (d *dialler) Drop()            {}
func (d *dialler) Fail(cause error) { d.failed <- cause }

func (d *dialler) Try(attempt resolve.Attempt) error {
	d.tried = append(d.tried, attempt)
	if attempt.To.Addr().Is6() {
		return syscall.ECONNREFUSED
	}
	return nil
}

func walk(t *testing.T, to msgr.DialTarget) ([]resolve.Attempt, error) {
	loops, err := eventloop.NewGroup(1, eventloop.Config{})
	require.NoError(t, err)
	defer loops.Close()
	var resolver resolve.Resolver
	defer resolver.Wait()
	loop, d := loops.Pick(), &dialler{failed: make(chan error, 1)}
	to.Timeout = 40 * time.Millisecond
	require.NoError(t, loop.Do(resolver.NewWalk(loop, to, d).Start))
	err = testenv.Receive(t, d.failed)
	return d.tried, err
}

func TestEachAddressHasAShareOfTheTimeAndEachCauseIsKept(t *testing.T) {
	tried, err := walk(t, msgr.DialTarget{Addr: ":1"})
	assert.Equal(t, []resolve.Attempt{
		{To: netip.MustParseAddrPort("127.0.0.1:1"), Timeout: 20 * time.Millisecond},
		{To: netip.MustParseAddrPort("[::1]:1"), Timeout: 20 * time.Millisecond},
	}, tried)
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
}

func TestASourceRulesOutTheOtherFamily(t *testing.T) {
	tried, err := walk(t, msgr.DialTarget{Addr: "127.0.0.1:1", Source: netip.IPv6Loopback()})
	assert.Empty(t, tried)
	assert.ErrorContains(t, err, "no address in the family of the source")
}
