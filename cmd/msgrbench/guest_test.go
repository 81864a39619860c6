package main

import (
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
)

// useProgram has the test run a program that was built outside the guest.
func useProgram(t *testing.T, path string) {
	built := program
	program = func() (string, error) { return exec.LookPath(path) }
	t.Cleanup(func() { program = built })
}

func verbsFlags(setup string) string {
	return "--stack rdma --provider verbs --liveness 1m --setup " + setup
}

// verifyOnVerbs runs a server, and a client at each standard size.
func verifyOnVerbs(t *testing.T, device softroce.Device, setup string) {
	server, addrs := serve(t, verbsFlags(setup)+" --listen "+device.AnyPort())
	verifyEachSize(t, addrs[0], verbsFlags(setup))
	server.stop()
}

func verifyEachSize(t *testing.T, addr, flags string) {
	for _, cell := range []struct{ size, window, count int }{{64, 64, 3000}, {4 << 10, 32, 500}, {4 << 20, 4, 6}} {
		result := start(t, "run --connect %s %s --verify --json --warmup 0 --size %d --window %d --count %d",
			addr, flags, cell.size, cell.window, cell.count).clean()
		assert.EqualValues(t, cell.count, result.Messages)
		assert.Equal(t, "verbs", result.Provider)
	}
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

func TestGuestPairVerify(t *testing.T) {
	cable := softroce.Cables(t, 1)[0]
	useProgram(t, "msgrbench")
	for _, setup := range []string{"tcp", "cm"} {
		t.Run(setup, func(t *testing.T) {
			flags := verbsFlags(setup)
			server := softroce.StartOnPeer(t, strings.Fields("msgrbench serve --listen :7000 "+flags)...)
			server.Await("listening")
			for family, host := range map[string]netip.Addr{"IPv4": cable.Far, "IPv6": cable.Far6} {
				t.Run(family, func(t *testing.T) { verifyEachSize(t, netip.AddrPortFrom(host, 7000).String(), flags) })
			}
			output, status := server.Stop()
			assert.Zero(t, status, output)
		})
	}
}
