package msgr_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
)

// network hides that the memory stack stays in the process, so that it stands for a real
// network on which any address can be tried.
type network struct{ msgr.Stack }

func (network) NeedsDescriptors() bool { return false }

func TestWithNoWordOnSecurityAMessengerKeepsToLoopback(t *testing.T) {
	const elsewhere = "192.0.2.1:6800"
	stack := network{msgrtest.NewMemory()}
	server := startOn(t, stack, elsewhere, msgr.Config{Insecure: true, Dispatcher: echo})

	silent := startOn(t, stack, "127.0.0.1:0", msgr.Config{})
	for _, addr := range []string{":0", "0.0.0.0:0", "[::]:0", "192.0.2.2:0"} {
		_, err := silent.Listen(addr)
		assert.ErrorIs(t, err, msgr.ErrInsecure, addr)
		assert.ErrorContains(t, err, "Config.Auth, or Config.Insecure")
	}
	_, err := silent.Connect(server.addr)
	assert.ErrorIs(t, err, msgr.ErrInsecure)
	_, err = silent.ConnectNew(server.addr)
	assert.ErrorIs(t, err, msgr.ErrInsecure)
	assert.Len(t, silent.Addrs(), 1)

	assert.NoError(t, startOn(t, stack, "", msgr.Config{Insecure: true}).connect(server.addr).Ready(patient(t)))
	assert.NoError(t, startOn(t, stack.Stack, "", msgr.Config{}).connect(server.addr).Ready(patient(t)), "the memory stack reaches no other host")
}

func TestAPathCannotLeaveLoopbackEither(t *testing.T) {
	stacks := map[string]msgr.Stack{"tcp": network{msgrtest.NewMemory()}}
	server := startOn(t, multipath.Stack{Stacks: stacks}, "192.0.2.1:6800", msgr.Config{Insecure: true})
	paths := map[string][]multipath.Path{"127.0.0.1:6800": {{Addr: server.addr}}}
	client := startOn(t, multipath.Stack{Stacks: stacks, Paths: paths}, "", msgr.Config{})
	assert.ErrorIs(t, client.connect("127.0.0.1:6800").Ready(patient(t)), msgr.ErrInsecure)
}

func TestOnTheMemoryStackAKeptPayloadIsPoisoned(t *testing.T) {
	kept := make(chan []byte, 1)
	m, err := msgr.New(msgrtest.NewMemory(), msgr.Config{Dispatcher: handler(func(_ context.Context, m *msgr.Message) error {
		kept <- m.Data
		return nil
	})})
	require.NoError(t, err)
	defer m.Close()
	self, err := m.Self()
	require.NoError(t, err)
	require.NoError(t, self.Send(patient(t), &msgr.Message{Data: []byte("small")}))
	data := testenv.Receive(t, kept)
	require.NoError(t, self.Close(patient(t)))
	require.NoError(t, self.Wait(patient(t)))
	assert.NotEqual(t, "small", string(data))
}
