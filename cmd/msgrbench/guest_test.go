package main

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
)

// useProgram has the test run a program that was built outside the guest.
func useProgram(t *testing.T, path string) {
	built := program
	program = func() (string, error) { return exec.LookPath(path) }
	t.Cleanup(func() { program = built })
}

// verifyOnVerbs runs a server, and a client at each standard size.
func verifyOnVerbs(t *testing.T, device softroce.Device, setup string) {
	flags := "--stack rdma --provider verbs --liveness 1m --setup " + setup
	server, addrs := serve(t, flags+" --listen "+device.AnyPort())
	for _, cell := range []struct{ size, window, count int }{
		{64, 64, testenv.Size(300, 3000)}, {4 << 10, 32, testenv.Size(100, 500)}, {4 << 20, 4, testenv.Size(2, 6)},
	} {
		result := start(t, "run --connect %s %s --verify --json --warmup 0 --size %d --window %d --count %d",
			addrs[0], flags, cell.size, cell.window, cell.count).clean()
		assert.EqualValues(t, cell.count, result.Messages)
		assert.Equal(t, "verbs", result.Provider)
	}
	server.stop()
}

func TestGuestVerify(t *testing.T) {
	device, _ := softroce.Devices(t)
	useProgram(t, "msgrbench")
	for _, setup := range []string{"tcp", "cm"} {
		t.Run(setup, func(t *testing.T) { verifyOnVerbs(t, device, setup) })
	}
}

func TestGuestUnprivileged(t *testing.T) {
	device, _ := softroce.Devices(t)
	t.Run("8 MiB", func(t *testing.T) {
		useProgram(t, softroce.Unprivileged(t, "msgrbench", 8<<20))
		verifyOnVerbs(t, device, "tcp")
	})
	t.Run("too little", func(t *testing.T) {
		useProgram(t, "msgrbench")
		server, addrs := serve(t, "--stack rdma --listen "+device.AnyPort())
		useProgram(t, softroce.Unprivileged(t, "msgrbench", 64<<10))
		client := start(t, "run --connect %s --stack rdma --provider verbs --count 1", addrs[0]).exits(1)
		assert.Regexp(t, "the memlock limit is 64 KiB, and this process needs at least .* raise it", client.stderr.String())
		server.stop()
	})
}
