package main

import (
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/doctor"
)

// consultPair runs a doctor in each guest, and returns the report that both printed.
func consultPair(t *testing.T, want cli.ExitCode) (report doctor.PairReport) {
	t.Helper()
	listener := softroce.StartOnPeer(t, "msgrctl", "doctor", "--listen", ":7000", "--json")
	listener.Await("Listening")
	printed := consult(t, want, "--connect", net.JoinHostPort(softroce.PeerAddr, "7000"), "--json")
	theirs, status := listener.Wait()
	assert.Equal(t, want, cli.ExitCode(status))
	assert.Contains(t, theirs, printed)

	require.NoError(t, json.Unmarshal([]byte(printed), &report))
	var text strings.Builder
	require.NoError(t, report.WriteText(&text))
	t.Log(&text)
	assert.NotRegexp(t, `guest-\d|198\.18\.|203\.0\.113\.|2001:db8|fe80:`, printed+text.String())
	return report
}

func TestGuestPairDoctorPasses(t *testing.T) {
	cables := softroce.Cables(t, 2)
	cables[0].NoIPv4(t)
	cables[1].NoIPv6(t)
	// With this, the second cable's ports have MTUs of 4096 and 2048.
	softroce.OnPeer(t, "ip link set "+cables[1].Link+" mtu 2200")

	report := consultPair(t, cli.OK)
	var trials []string
	for _, trial := range report.Trials {
		trials = append(trials, trial.String())
		assert.Greater(t, trial.Figures.ReadBytes, uint64(4<<20), trial)
	}
	assert.ElementsMatch(t, trials, []string{
		"cable1 port 1 to cable1 port 1, IPv6, tcp set-up: ok", "cable1 port 1 to cable1 port 1, IPv6, cm set-up: ok",
		"cable2 port 1 to cable2 port 1, IPv4, tcp set-up: ok", "cable2 port 1 to cable2 port 1, IPv4, cm set-up: ok",
	})
	assert.Equal(t, "rdma_rxe", report.Listener.Devices[0].Driver)
	assert.Contains(t, fmt.Sprint(report.Findings), "the ports' MTUs differ, 4096 and 2048")
}

func TestGuestPairDoctorNamesTheCause(t *testing.T) {
	for name, test := range map[string]struct {
		dropped, cause string
		slow           bool
	}{
		"filtered":  {"match ip protocol 17 0xff match ip dport 4791 0xffff", "UDP port 4791 is most likely filtered", false},
		"small MTU": {"match ip protocol 17 0xff match u16 0x0800 0xf800 at 2", "204[79] bytes to the listener does not: the network's MTU is below the ports'", true},
	} {
		t.Run(name, func(t *testing.T) {
			if test.slow {
				testenv.NeedFull(t)
			}
			cable := softroce.Cables(t, 1)[0]
			cable.NoIPv6(t)
			cable.DropAtFarEnd(t, test.dropped)
			report := consultPair(t, cli.Failed)
			require.NotEmpty(t, report.Findings)
			for _, finding := range report.Findings {
				assert.Regexp(t, test.cause, finding.What)
			}
		})
	}
}
