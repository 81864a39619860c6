package msgr_test

import (
	"context"
	"crypto/tls"
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/errno"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
)

// clientAndServer starts a server that echoes and a client, and returns them before they meet.
func clientAndServer(t *testing.T, stack msgr.Stack, client, server msgr.Config) (c, s *node) {
	server.Dispatcher = echo
	return startOn(t, stack, "", client), startOn(t, stack, "127.0.0.1:0", server)
}

// counting returns an Authorize that allows everyone.
func counting(calls *atomic.Int32) func(msgr.Peer) error {
	return func(msgr.Peer) error { calls.Add(1); return nil }
}

func TestASocketEndsWithAnyCertificateOfEitherEnd(t *testing.T) {
	const life = 10 * time.Minute
	brief := authtest.Lasting(life)
	for link, issue := range map[string]func(t *testing.T) *tls.Config{
		"leaf":         func(t *testing.T) *tls.Config { return authtest.NewAuthority(t).Config("brief", brief) },
		"intermediate": func(t *testing.T) *tls.Config { return authtest.NewAuthority(t).Delegate("sub", brief).Config("brief") },
		"root":         func(t *testing.T) *tls.Config { return authtest.NewAuthority(t, brief).Config("brief") },
	} {
		for holder, end := range []string{"client", "server"} {
			t.Run(end+"/"+link, func(t *testing.T) {
				inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
					var ends [2]*tls.Config
					ends[holder], ends[1-holder] = issue(t), authtest.NewAuthority(t).Config("lasting")
					ends[0].RootCAs, ends[1].RootCAs = ends[1].RootCAs, ends[0].RootCAs
					client, server := clientAndServer(t, stack, msgr.Config{Auth: byTLS(t, ends[0])}, msgr.Config{Auth: byTLS(t, ends[1])})
					c := client.connect(server.addr)
					time.Sleep(life - time.Millisecond)
					mustEcho(t, c, "in time")

					time.Sleep(2 * time.Millisecond)
					require.ErrorIs(t, c.Err(), msgr.ErrAuth)
					nodes := [...]*node{client, server}
					require.ErrorIs(t, nodes[holder].await(msgr.EventReset).Err, errno.KeyExpired)
					require.ErrorContains(t, nodes[1-holder].await(msgr.EventReset).Err, "expired")
				})
			})
		}
	}
}

func TestARotatedCertificateKeepsItsSocket(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		ca := authtest.NewAuthority(t)
		var latest atomic.Pointer[tls.Certificate]
		rotate := func() { latest.Store(new(ca.Issue("osd.1", authtest.Lasting(time.Minute)))) }
		rotating := &tls.Config{RootCAs: ca.Pool, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return latest.Load(), nil }}
		rotate()
		client, server := clientAndServer(t, stack, msgr.Config{Auth: byTLS(t, ca.Config("client.a"))}, msgr.Config{Auth: byTLS(t, rotating)})
		c := client.connect(server.addr)
		for range 5 {
			time.Sleep(58 * time.Second)
			state, _ := mtls.ConnectionState(c.Peer())
			require.Equal(t, latest.Load().Leaf.Raw, state.PeerCertificates[0].Raw)
			rotate()
		}
		mustEcho(t, c, "still here")
	})
}

func TestAPeerThatIsNoLongerAuthorizedIsGoneWithinAnHour(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		as, banned := sharedKeyring(t), time.Now().Add(time.Minute)
		client, server := clientAndServer(t, stack, msgr.Config{Auth: as("client.a")}, msgr.Config{Auth: as("osd.1"), Authorize: func(msgr.Peer) error {
			if time.Now().After(banned) {
				return syscall.EPERM
			}
			return nil
		}})
		c := client.connect(server.addr)
		mustEcho(t, c, "welcome")
		time.Sleep(time.Hour)
		require.ErrorIs(t, c.Err(), syscall.EPERM)
	})
}

// Authorize may ask some other server, and return that call's error.
func TestAFailedRenewalDoesNotSayThatACallDidNotRun(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		as, down, requests := sharedKeyring(t), time.Now().Add(time.Minute), make(keeper, 1)
		client, server := clientAndServer(t, stack, msgr.Config{Auth: as("client.a"), Dispatcher: requests}, msgr.Config{Auth: as("osd.1"), Authorize: func(msgr.Peer) error {
			if time.Now().After(down) {
				return errors.Join(msgr.ErrNotRun, msgr.ErrGoingAway)
			}
			return nil
		}})
		mustEcho(t, client.connect(server.addr), "welcome")
		pending := callInBackground(t.Context(), server.Conns()[0])
		defer requests.next(t).Release()
		err := <-pending
		require.NotErrorIs(t, err, msgr.ErrNotRun)
		require.NotErrorIs(t, err, msgr.ErrGoingAway)
		require.ErrorIs(t, err, syscall.EPERM)
	})
}

// dawdling is an Auth whose first and last steps are slow.
type dawdling struct{ msgr.Auth }

type dawdlingClient struct{ msgr.ClientAuth }

const dawdle = 400 * time.Millisecond

func (d dawdling) Server(ctx context.Context, peer msgr.AuthPeer) (msgr.ServerAuth, error) {
	time.Sleep(dawdle)
	return d.Auth.Server(ctx, peer)
}

func (d dawdling) Client(ctx context.Context, peer msgr.AuthPeer) (msgr.ClientAuth, error) {
	time.Sleep(dawdle)
	client, err := d.Auth.Client(ctx, peer)
	return dawdlingClient{client}, err
}

func (d dawdlingClient) Finish(ctx context.Context, payload []byte, globalID uint64, secure bool) (msgr.AuthResult, error) {
	time.Sleep(dawdle)
	return d.ClientAuth.Finish(ctx, payload, globalID, secure)
}

func TestNoMessageWaitsForASlowRenewal(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var asked atomic.Int32
		as := sharedKeyring(t)
		slow := func(name string) msgr.Config {
			return msgr.Config{Auth: []msgr.Auth{dawdling{as(name)[0]}}, MaxAuthAge: time.Second, Authorize: func(msgr.Peer) error {
				time.Sleep(dawdle)
				asked.Add(1)
				return nil
			}}
		}
		client, server := clientAndServer(t, stack, slow("client.a"), slow("osd.1"))
		c := client.connect(server.addr)
		require.NoError(t, c.Ready(patient(t)))
		for asked.Load() < 8 {
			time.Sleep(50 * time.Millisecond)
			began := time.Now()
			mustEcho(t, c, "at once")
			require.Less(t, time.Since(began), 10*time.Millisecond)
		}
	})
}

const keyBytes = 64 << 10

// wearKeys makes calls that seal so many times keyBytes, and returns how many it managed.
func wearKeys(t *testing.T, c *msgr.Conn, times int) (managed int) {
	for i := range 4 * times {
		if _, err := call(patient(t), c, 1, string(pattern(keyBytes/8, i))); err != nil {
			return i / 4
		}
		time.Sleep(time.Millisecond)
	}
	return times
}

func TestAKeyIsChangedBeforeItIsWorn(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var asked atomic.Int32
		as := sharedKeyring(t)
		client, server := clientAndServer(t, stack, msgr.Config{Auth: as("client.a")}, msgr.Config{Auth: as("osd.1"), Authorize: counting(&asked)})
		client.RenewKeysAfter(keyBytes)
		require.Equal(t, 20, wearKeys(t, client.connect(server.addr), 20))
		require.InDelta(t, 20, asked.Load(), 4)
	})
}

func TestAKeyThatCannotBeChangedInTimeEndsItsSocket(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		as := sharedKeyring(t)
		client, server := clientAndServer(t, stack, msgr.Config{Auth: as("client.a")}, msgr.Config{Auth: []msgr.Auth{dawdling{as("osd.1")[0]}}})
		client.RenewKeysAfter(keyBytes)
		c := client.connect(server.addr)
		require.InDelta(t, 5, wearKeys(t, c, 20), 1)
		require.ErrorContains(t, c.Err(), "has encrypted all that it safely can")
		time.Sleep(dawdle)
	})
}

func TestCephGetsANewSocketOnlyForAWornKey(t *testing.T) {
	for _, policy := range []msgr.Policy{msgr.LosslessPeer, 0} {
		inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
			as := sharedKeyring(t)
			client, server := clientAndServer(t, stack, msgr.Config{Auth: as("client.a"), Policy: policy, Liveness: time.Hour},
				msgr.Config{Name: msgr.Mon(0), Auth: as("mon.a"), Policy: policy, Liveness: time.Hour})
			server.SpeakAsCeph()
			client.RenewKeysAfter(keyBytes)
			c := client.connect(server.addr)
			time.Sleep(2 * time.Hour)
			require.Empty(t, c.Stats().LastError)

			if policy == msgr.LosslessPeer {
				require.Equal(t, 22, wearKeys(t, c, 22))
				require.EqualValues(t, 4, c.Stats().Reconnects)
			} else {
				require.InDelta(t, 1000, wearKeys(t, c, 2000), 24, "its calls fail with the socket, so it is given longer")
			}
		})
	}
}
