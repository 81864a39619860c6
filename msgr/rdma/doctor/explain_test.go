package doctor

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

// passed returns the trials of one good RoCE route.
func passed() []Trial {
	end := End{Device: "mlx5_0", Port: 1, Fabric: "RoCE", RoCEVersion: 2, MTU: 4096}
	trial := Trial{Provider: rdma.Verbs, Setup: rdma.SetupTCP, From: end, To: end, Figures: Figures{Connect: time.Millisecond}}
	byCM := trial
	byCM.Setup = rdma.SetupCM
	return []Trial{trial, byCM}
}

func TestExplain(t *testing.T) {
	noAnswer := &Failure{Step: stepConnect, Silent: true}
	fabric := func(name string, version int) func(*Trial) {
		return func(t *Trial) { t.From.Fabric, t.From.RoCEVersion, t.To.RoCEVersion = name, version, version }
	}
	for _, test := range []struct {
		both   func(*Trial) // changes both trials
		onlyCM bool         // the failure is not both trials'
		fail   *Failure
		want   string
	}{
		{both: func(t *Trial) { t.To.MTU = 1024 }, want: "advice: .* MTUs differ, 4096 and 1024"},
		{fail: &Failure{Step: stepReach}, want: "problem: .* not even TCP passes"},
		{fail: &Failure{Step: stepReach}, onlyCM: true, both: func(t *Trial) { t.Routed = true }, want: "advice: .* not even TCP passes"},
		{fail: noAnswer, want: "problem: .* UDP port 4791"},
		{fail: noAnswer, onlyCM: true, want: "advice: .* rdma_cm does not connect"},
		{fail: noAnswer, both: func(t *Trial) { t.To.RoCEVersion = 1 }, want: "problem: .* RoCE v2 and the listener v1"},
		{fail: noAnswer, both: fabric("RoCE", 1), want: "problem: .* crosses no router"},
		{fail: noAnswer, both: fabric("iWARP", 0), want: "problem: .* iWARP's gets no answer"},
		{fail: noAnswer, both: fabric("InfiniBand", 0), want: "problem: .* InfiniBand gets no answer"},
		{fail: &Failure{Step: stepConnect, Error: "cannot pin"}, want: "problem: .* no conn opens: cannot pin"},
		{fail: &Failure{Step: stepSend, Size: 2047, Silent: true}, want: "problem: .* 2047 bytes to the listener .* the network's MTU"},
		{fail: &Failure{Step: stepReceive, Size: 1025}, both: func(t *Trial) { t.From.MTU = 1024 }, want: "problem: .* to the dialler .* MTUs differ"},
		{fail: &Failure{Step: stepSend, Size: 8191, Silent: true, Error: "odd"}, want: "problem: .* does not: odd"},
		{fail: &Failure{Step: stepSend, Size: 1<<18 + 1}, want: "problem: .* RDMA READ"},
		{fail: &Failure{Step: stepLoad, Damaged: true}, want: "problem: .* data is damaged"},
		{fail: &Failure{Step: stepLoad}, want: "problem: .* PFC"},
		{fail: &Failure{Step: stepConns}, want: "problem: .* 32 at once do not"},
		{fail: &Failure{Step: stepReconnect}, want: "problem: .* cannot be cut and opened again"},
	} {
		trials := passed()
		for i := range trials {
			if test.both != nil {
				test.both(&trials[i])
			}
			if test.fail != nil && (!test.onlyCM || trials[i].Setup == rdma.SetupCM) {
				trials[i].Figures, trials[i].Failure = Figures{}, test.fail
			}
		}
		found := explain(trials, nil, nil)
		require.NotEmpty(t, found, test.want)
		for _, f := range found {
			assert.Regexp(t, test.want, string(f.Severity)+": "+f.What+" "+f.Cure)
		}
	}

	assert.Empty(t, explain(passed(), nil, nil))
	assert.Contains(t, explain(nil, nil, nil)[0].What, "No port of the dialler can be paired")
}

func ExamplePairReport_WriteText() {
	host := Host{Version: "v1.0.0", Kernel: "6.12.0", Arch: "amd64"}
	r := PairReport{Dialler: host, Listener: host, Trials: passed()}
	for i := range r.Trials {
		r.Trials[i].Figures, r.Trials[i].Failure = Figures{}, &Failure{Step: stepConnect, Silent: true}
	}
	r.Findings = explain(r.Trials, nil, nil)
	_ = r.WriteText(os.Stdout)
	// Output:
	// dialler: version v1.0.0, Linux 6.12.0 on amd64, memlock limit none
	//
	// listener: version v1.0.0, Linux 6.12.0 on amd64, memlock limit none
	//
	// route                                 set-up  connect  round trip  send  receive  verified  result
	// mlx5_0 port 1 to mlx5_0 port 1, IPv4  tcp     -        -           -     -        0 B       FAILED at step connect
	// mlx5_0 port 1 to mlx5_0 port 1, IPv4  cm      -        -           -     -        0 B       FAILED at step connect
	//
	// problem: mlx5_0 port 1 to mlx5_0 port 1, IPv4: TCP passes between the ports' addresses and RoCE v2 gets no answer, so UDP port 4791 is most likely filtered.
	//   Let UDP port 4791 through, both ways, in the switches' access lists and any security group; for Soft-RoCE, in the hosts' firewalls too.
}
