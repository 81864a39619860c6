package fleet_test

import (
	"bytes"
	"crypto/tls"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
)

const shortAge = 20 * time.Millisecond

// callUntil keeps calls of several sizes going, and checks each reply.
func callUntil(t *testing.T, c *msgr.Conn, done func() bool) {
	var callers sync.WaitGroup
	ctx := patient(t)
	for _, size := range []int{10, 20 << 10, 1<<20 + 100} {
		payload := bytes.Repeat([]byte{byte(size)}, size)
		callers.Go(func() {
			for !done() {
				reply, err := c.Call(ctx, &msgr.Message{Data: payload})
				if !assert.NoError(t, err) {
					return
				}
				assert.True(t, bytes.Equal(payload, reply.Data))
				reply.Release()
			}
		})
	}
	callers.Wait()
}

func TestRenewalsFailNoCall(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		ca := authtest.NewAuthority(t)
		keys := cephx.Keyring{"client.a": {Key: cephx.GenerateKey()}, "osd.1": {Key: cephx.GenerateKey()}}
		keyed := func(name string) []msgr.Auth {
			auth, err := cephx.New(name, keys)
			require.NoError(t, err)
			return []msgr.Auth{auth}
		}
		for name, ends := range map[string][2]msgr.Config{
			"lossy, by the server's age": {{Auth: certified(t, ca, "a")}, {Auth: certified(t, ca, "b"), MaxAuthAge: shortAge}},
			"crc, by the client's age":   {{Auth: keyed("client.a"), Mode: msgr.ModeCRC, MaxAuthAge: shortAge}, {Auth: keyed("osd.1"), Mode: msgr.ModeCRC}},
			"lossless, by both": {
				{Auth: keyed("client.a"), Policy: msgr.LosslessPeer, MaxAuthAge: shortAge},
				{Auth: keyed("osd.1"), Policy: msgr.LosslessPeer, MaxAuthAge: shortAge},
			},
		} {
			t.Run(name, func(t *testing.T) {
				var checks atomic.Int32
				ends[1].Authorize = func(msgr.Peer) error {
					checks.Add(1)
					return nil
				}
				server := start(t, stack, ends[1], anyPort)
				c := start(t, stack, ends[0]).connect(server.addr)
				callUntil(t, c, func() bool { return checks.Load() > 4 })
				eventually(t, "an idle conn renews too", func() bool { return checks.Load() > 8 })
				assert.Zero(t, c.Stats().Faults)
				assert.Zero(t, server.Stats().Faults)
			})
		}
	})
}

func TestAnOpenSocketDoesNotOutliveItsCertificate(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		ca := authtest.NewAuthority(t)
		for says, next := range map[string]tls.Certificate{
			"certificate out of date":  ca.Issue("a", authtest.Expired),
			`now authenticates as "b"`: ca.Issue("b"),
		} {
			var worn atomic.Pointer[tls.Certificate]
			config := tlsConfig(ca, "a")
			worn.Store(&config.Certificates[0])
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return worn.Load(), nil }
			server := start(t, stack, msgr.Config{Auth: certified(t, ca, "server"), MaxAuthAge: shortAge}, anyPort)
			client := start(t, stack, msgr.Config{Auth: byTLS(t, config)})
			client.reach(server.addr)

			worn.Store(&next)
			ended := server.await(msgr.EventReset).Err
			assert.ErrorIs(t, ended, msgr.ErrAuth)
			assert.ErrorContains(t, ended, says)
			if told := client.await(msgr.EventReset).Err; next.Leaf.Subject.CommonName == "a" {
				assert.ErrorIs(t, told, syscall.EKEYEXPIRED)
			}
		}
	})
}
