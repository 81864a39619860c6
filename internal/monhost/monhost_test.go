package monhost_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/monhost"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

var lists = map[string]string{
	"[v2:10.0.0.1:3300/0,v1:10.0.0.1:6789/0] [v2:10.0.0.2:3300/0,v1:10.0.0.2:6789/0]": "10.0.0.1:3300 10.0.0.2:3300",
	"[v1:a:6789, v2:a:3301],[v2:b:3300][v2:c]":                                        "a:3301 b:3300 c:3300",
	"[v2:[2001:db8::1]:3300/0,v1:[2001:db8::1]:6789/0]":                               "[2001:db8::1]:3300",
	"[v2:10.0.0.1:3300,v2:[::1]:3300]":                                                "10.0.0.1:3300 [::1]:3300",

	"a,b,c":                              "a:3300 b:3300 c:3300",
	" a \t b\r\n":                        "a:3300 b:3300",
	`"a; b;; a,"`:                        "a:3300 b:3300",
	"mon-1.example.:3301,\u00a010.0.0.2": "mon-1.example.:3301 10.0.0.2:3300",
	"2001:db8::1,[::2] [::3]:1 v2:[::4]": "[2001:db8::1]:3300 [::2]:3300 [::3]:1 [::4]:3300",
	"fe80::1%eth0":                       "[fe80::1%eth0]:3300",
	"v2:10.0.0.1 any:b:7/40 v1:c":        "10.0.0.1:3300 b:7/40",
	"a:6789 v2:b:6789":                   "a:6789 a:3300 b:6789",
	"v2:3301 :3302":                      "v2:3301 :3302",
}

func TestListsAsPeopleWriteThem(t *testing.T) {
	for list, want := range lists {
		addrs, err := monhost.Parse(list)
		require.NoError(t, err, list)
		assert.Equal(t, strings.Fields(want), addrs, list)
	}
}

func TestBadListNamesTheCause(t *testing.T) {
	var many strings.Builder
	for i := range 65 {
		fmt.Fprintf(&many, "mon%d,", i)
	}
	for list, cause := range map[string]string{
		" ,":              "no address",
		"[]":              "no address",
		"v1:a,[v1:b]":     "only msgr1",
		"a [v2:b,v1:b":    `"[v2:b,v1:b" has a [ with no ]`,
		"a v2:b]":         `"v2:b]" has a ] with no [`,
		"a:3300,b:":       `address "b:": the port ""`,
		"a:70000":         `the port "70000"`,
		"a:3300/x":        `the nonce "x"`,
		"mon_host = a":    `address "=": it is not host`,
		"v3:a:3300":       "it is not host",
		"[[v2:a],[v2:b]]": "it is not host",
		many.String():     "at most 64",
	} {
		_, err := monhost.Parse(list)
		assert.ErrorContains(t, err, cause, list)
	}
}

// Whatever Parse returns, a messenger can dial, and Parse reads as itself.
func FuzzParse(f *testing.F) {
	for list := range lists {
		f.Add(list)
	}
	closed, err := msgr.New(msgrtest.NewMemory(), msgr.Config{})
	require.NoError(f, err)
	require.NoError(f, closed.Close())
	f.Fuzz(func(t *testing.T, list string) {
		addrs, err := monhost.Parse(list)
		require.Equal(t, err == nil, len(addrs) > 0)
		for _, addr := range addrs {
			_, err := closed.Connect(addr)
			require.ErrorIs(t, err, msgr.ErrClosed)
			again, err := monhost.Parse(addr)
			require.NoError(t, err)
			require.Equal(t, addr, again[0])
		}
	})
}

func start(t *testing.T, config msgr.Config) *msgr.Messenger {
	m, err := msgr.New(tcp.Stack{}, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

func listening(t *testing.T, name msgr.Name) string {
	addr, err := start(t, msgr.Config{Name: name}).Listen("127.0.0.1:0")
	require.NoError(t, err)
	return addr.String()
}

func silent(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l.Addr().String()
}

var errNoMonitor = errors.New("it is no monitor")

func onlyMonitors(peer msgr.Peer) error {
	if peer.Name.Type != msgr.EntityMon {
		return errNoMonitor
	}
	return nil
}

// No dial times out here, so one that waited its turn would never start.
func TestHuntIsNotHeldUpBySilentMonitors(t *testing.T) {
	testenv.NoLeaks(t)
	m := start(t, msgr.Config{HandshakeTimeout: time.Hour})
	addrs := []string{silent(t), silent(t), listening(t, msgr.OSD(0)), silent(t), silent(t), listening(t, msgr.Mon(5))}
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	conn, err := monhost.Hunt{Messenger: m, Addrs: addrs, Timeout: time.Hour, Check: onlyMonitors}.Run(ctx)
	require.NoError(t, err)
	require.Equal(t, msgr.Mon(5), conn.Peer().Name)
	require.Equal(t, []*msgr.Conn{conn}, m.Conns(), "the others are marked down")
}

func TestHuntSaysWhyEachFailed(t *testing.T) {
	nobody, err := msgr.New(msgrtest.NewMemory(), msgr.Config{})
	require.NoError(t, err)
	defer nobody.Close()
	hunt := monhost.Hunt{Messenger: nobody, Addrs: []string{"127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3", "127.0.0.1:4"}, Timeout: testenv.Patience}
	_, err = hunt.Run(t.Context())
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.Regexp(t, `(?s)^127.0.0.1:1: .*:2: .*:3: .*:4: `, err.Error())

	hunt = monhost.Hunt{Messenger: start(t, msgr.Config{}), Addrs: []string{silent(t)}, Timeout: time.Millisecond}
	_, err = hunt.Run(t.Context())
	require.ErrorIs(t, err, context.DeadlineExceeded)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = hunt.Run(ended)
	require.ErrorIs(t, err, context.Canceled)
}
