package fleet_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
)

const clusterSize = 3

// A cluster is daemons that keep calling each other.
type cluster struct {
	t       *testing.T
	stack   msgr.Stack
	addrs   [clusterSize]string
	members [clusterSize]*member
}

type member struct {
	*daemon
	stop     func()
	answered [clusterSize]atomic.Int64
	// restarts counts those of each peer.
	restarts [clusterSize]atomic.Int64
}

// start starts a member, whose calls may fail only because the peer has restarted.
func (c *cluster) start(i int, config msgr.Config) {
	config.Policy, config.MaxBackoff = msgr.LosslessPeer, 50*time.Millisecond
	m := &member{daemon: start(c.t, c.stack, config, c.addrs[i])}
	ctx, cancel := context.WithCancel(c.t.Context())
	var callers sync.WaitGroup
	m.stop = func() {
		cancel()
		callers.Wait()
	}
	c.t.Cleanup(m.stop)
	for peer := range clusterSize {
		if peer != i {
			callers.Go(func() { m.callForEver(ctx, peer, c.addrs[peer]) })
		}
	}
	c.members[i] = m
}

func (m *member) callForEver(ctx context.Context, peer int, addr string) {
	for failures := int64(0); ; time.Sleep(time.Millisecond) {
		c, err := m.Connect(addr)
		if err == nil {
			err = call(ctx, c)
		}
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			m.answered[peer].Add(1)
		default:
			failures++
			if !assert.LessOrEqual(m.t, failures, m.restarts[peer].Load(), "more calls failed than the peer had restarts: %v", err) {
				return
			}
		}
	}
}

func (c *cluster) restart(i int, config msgr.Config) {
	for _, m := range c.members {
		m.restarts[i].Add(1)
	}
	c.members[i].stop()
	require.NoError(c.t, c.members[i].Close())
	c.start(i, config)
	c.awaitTraffic()
}

func (c *cluster) awaitTraffic() {
	for i, m := range c.members {
		for peer := range clusterSize {
			goal := m.answered[peer].Load() + 3
			eventually(c.t, fmt.Sprint(i, " reaches ", peer), func() bool { return peer == i || m.answered[peer].Load() >= goal || c.t.Failed() })
		}
	}
}

func TestAClusterMovesToMutualTLSOneDaemonAtATime(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		// A port that this keeps on one address is given to no other test's listener.
		c, port := &cluster{t: t, stack: stack}, portOf(hang(t, "127.0.3.9:0"))
		for i := range clusterSize {
			c.addrs[i] = fmt.Sprint("127.0.3.", i+1, port)
		}
		for i := range clusterSize {
			c.start(i, msgr.Config{})
		}
		c.awaitTraffic()

		ca := authtest.NewAuthority(t)
		as := func(i int) []msgr.Auth { return certified(t, ca, fmt.Sprint("osd.", i)) }
		for i := range clusterSize {
			c.restart(i, msgr.Config{Auth: append(as(i), msgr.AuthNone()), Mode: msgr.ModePreferSecure})
		}
		for i := range clusterSize {
			c.restart(i, msgr.Config{Auth: as(i)})
		}
		for i, m := range c.members {
			next := (i + 1) % clusterSize
			peer := m.reach(c.addrs[next]).Peer()
			assert.Equal(t, fmt.Sprint("osd.", next), peer.Identity)
			assert.Equal(t, mtls.Method, peer.Auth)
			assert.True(t, peer.Secure)
		}
	})
}
