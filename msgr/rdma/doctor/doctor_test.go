package doctor

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// healthy returns the report of a host with one good RoCE card.
func healthy() Report {
	d := Device{
		Name: "mlx5_0", Driver: "mlx5_core", Model: "02c9:101d", Firmware: "22.39.1002", SharedReceives: true, Reads: true, Timestamps: true,
		VectorCount: 2, Vectors: []Vector{{0, 99, "8"}, {1, 100, "9-11"}}, LocalCPUs: "8-15",
		Ports: []Port{{Number: 1, Fabric: "RoCE", State: "active", MTU: 4096, MaxMTU: 4096, GIDs: []GID{
			{0, netip.MustParseAddr("fe80::1"), 1, "eth2"}, {3, netip.MustParseAddr("10.0.0.1"), 2, "eth2"},
		}, Addrs: []netip.Prefix{netip.MustParsePrefix("10.0.0.1/24")}}},
	}
	return Report{Devices: []Device{d}, Transfers: transfersOn(d, d.Ports[0])}
}

func TestDiagnose(t *testing.T) {
	port := func(r *Report) *Port { return &r.Devices[0].Ports[0] }
	for _, test := range []struct {
		change func(*Report)
		want   []string
	}{
		{func(*Report) {}, nil},
		{func(r *Report) { r.Memlock = new(uint64(64 << 10)) }, []string{"problem: The memlock limit is 64 KiB, and the default settings need 8 MiB."}},
		{func(r *Report) { r.Memlock = new(uint64(4 << 30)) }, nil},
		{func(r *Report) { port(r).MTU = 1024 }, []string{"advice: mlx5_0 port 1 sends packets of 1024 bytes, and could send 4096."}},
		{func(r *Report) { port(r).State, r.Transfers = "down", nil }, []string{"problem: mlx5_0 port 1 is down."}},
		{func(r *Report) { port(r).State, r.Transfers = "initializing", nil }, []string{"problem: mlx5_0 port 1 has a link, but has not been made active."}},
		{func(r *Report) { port(r).Addrs, r.Transfers = nil, nil }, []string{"problem: mlx5_0 port 1 has no address that reaches beyond its link."}},
		{func(r *Report) { port(r).Addrs, port(r).GIDs[1].Interface, r.Transfers = nil, "", nil }, []string{"problem: mlx5_0 port 1 has addresses only in another network namespace."}},
		{func(r *Report) { port(r).Fabric, r.Transfers = "unreliable", nil }, []string{"problem: mlx5_0 port 1 has no reliable, connected queue pairs, which the stack needs."}},
		{func(r *Report) { port(r).GIDs[1].RoCEVersion = 1 }, []string{"advice: mlx5_0 port 1 has only RoCE v1, which crosses no router and reaches no RoCE v2 peer."}},
		{func(r *Report) { r.Transfers[1].Error = "no module" }, []string{"advice: mlx5_0 port 1 cannot use rdma_cm: no module."}},
		{func(r *Report) { r.Transfers[0].Error = "timed out" }, []string{"problem: mlx5_0 port 1 carries no data with the tcp set-up: timed out."}},
		{func(r *Report) { r.Devices, r.Transfers = nil, nil }, []string{`problem: No RDMA device is named "mlx5_0".`}},
		{func(r *Report) {
			r.Devices[0].Ports = append(r.Devices[0].Ports, Port{Number: 2, State: "down"})
			r.Devices = append(r.Devices, Device{Name: "mlx5_1", Error: "permission denied"})
		}, []string{"problem: mlx5_1 cannot be used: permission denied.", "advice: mlx5_0 port 2 is down."}},
	} {
		r := healthy()
		test.change(&r)
		var got []string
		for _, f := range diagnose(r, "mlx5_0", nil) {
			got = append(got, fmt.Sprintf("%s: %s", f.Severity, f.What))
			assert.NotEmpty(t, f.Cure)
		}
		assert.Equal(t, test.want, got)
	}
}

func TestDiagnoseWithNoDevices(t *testing.T) {
	f := diagnose(Report{}, "", fmt.Errorf("%w: the library is missing; install it", verbs.ErrNoDevice))[0]
	assert.Equal(t, "No RDMA device can be used: the library is missing.", f.What)
	assert.Regexp(t, `^Install it\. Without a card`, f.Cure)
	assert.Regexp(t, `^Without a card`, diagnose(Report{}, "", errors.New("odd"))[0].Cure)
}

func TestExamineTriesSharedMemory(t *testing.T) {
	testenv.NoLeaks(t)
	transfers := Examine(t.Context(), "").Transfers
	assert.True(t, slices.Contains(transfers, Transfer{Provider: rdma.SHM, Setup: rdma.SetupTCP, Addr: loopback}), "%+v", transfers)
}

func ExampleReport_WriteText() {
	r := healthy()
	r.Devices[0].Ports[0].MTU = 1024
	r.Findings = diagnose(r, "", nil)
	_ = r.WriteText(os.Stdout)
	// Output:
	// mlx5_0: firmware 22.39.1002, READ yes, shared receive queues yes, timestamps yes
	//   driver mlx5_core, model 02c9:101d, memory windows no
	//   port 1: RoCE, active, MTU 1024 of 4096
	//     GID 0  fe80::1   RoCE v1  eth2
	//     GID 3  10.0.0.1  RoCE v2  eth2
	//   completion vectors: 2; nearest CPUs 8-15
	//     vector 0  IRQ 99   CPUs 8
	//     vector 1  IRQ 100  CPUs 9-11
	//
	// memlock limit: none
	//
	// loopback transfers
	//   mlx5_0 port 1  tcp set-up  10.0.0.1  ok
	//   mlx5_0 port 1  cm set-up   10.0.0.1  ok
	//
	// advice: mlx5_0 port 1 sends packets of 1024 bytes, and could send 4096.
	//   Set the MTU of its network interface, and of the switches, to 4200 or more.
}
