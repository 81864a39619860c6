package doctor

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// noCard keeps the tests to shared memory on a host that has cards.
const noCard = "no-such-card"

func listen(t *testing.T) *Listener {
	l, err := Listen("127.0.0.1:0", noCard)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

func start(t *testing.T, stack msgr.Stack, config msgr.Config) *msgr.Messenger {
	config.Insecure = true
	m, err := msgr.New(stack, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

func TestPairOnSharedMemory(t *testing.T) {
	testenv.NoLeaks(t)
	l := listen(t)
	var heard []Trial
	report, err := Dial(t.Context(), l.Addr().String(), noCard, func(trial Trial) { heard = append(heard, trial) })
	require.NoError(t, err)
	theirs, err := l.Serve(t.Context())
	require.NoError(t, err)
	assert.Equal(t, report, theirs)
	assert.Equal(t, report.Trials, heard)
	assert.False(t, report.Healthy(), "there is no card")

	require.Len(t, report.Trials, 1)
	trial := report.Trials[0]
	require.Nil(t, trial.Failure)
	assert.Equal(t, rdma.SHM, trial.Provider)
	assert.Equal(t, manyConns, trial.Figures.Conns)
	assert.Greater(t, trial.Figures.ReadBytes, uint64(largestProbe))
	assert.Greater(t, trial.Figures.VerifiedBytes, 2*uint64(largestProbe))
	assert.Positive(t, min(trial.Figures.Connect, trial.Figures.Reconnect, trial.Figures.RoundTrip))
	assert.Positive(t, min(trial.Figures.SendRate, trial.Figures.ReceiveRate))
	assert.NotContains(t, printed(t, report), "127.0.0.1")
}

// printed returns both forms of a report.
func printed(t *testing.T, report PairReport) string {
	var out bytes.Buffer
	require.NoError(t, report.WriteText(&out))
	require.NoError(t, json.NewEncoder(&out).Encode(report))
	return out.String()
}

func TestTheListenerServesOneDialler(t *testing.T) {
	l := listen(t)
	first, err := start(t, tcp.Stack{}, controlConfig()).Connect(l.Addr().String())
	require.NoError(t, err)
	_, err = call[uint16](t.Context(), first, callOpen, opening{})
	assert.Error(t, err, "it has not been introduced")
	_, err = call[introduction](t.Context(), first, callIntroduce, struct{}{})
	require.NoError(t, err)

	_, err = Dial(t.Context(), l.Addr().String(), noCard, nil)
	assert.ErrorContains(t, err, errTaken.Error())
	_, err = call[uint16](t.Context(), first, callOpen, opening{Endpoint: endpoint{Prefix: netip.MustParsePrefix("127.0.0.2/8")}})
	assert.ErrorContains(t, err, "did not offer that port")
	_, err = call[uint16](t.Context(), first, callOpen, "nonsense")
	assert.ErrorContains(t, err, "makes no sense")

	first.MarkDown()
	_, err = l.Serve(t.Context())
	assert.ErrorContains(t, err, "the dialler left before it had finished")
}

func TestDialFindsNoDoctor(t *testing.T) {
	addr, err := start(t, tcp.Stack{}, msgr.Config{}).Listen("127.0.0.1:0")
	require.NoError(t, err)
	_, err = Dial(t.Context(), addr.String(), noCard, nil)
	assert.ErrorContains(t, err, "no doctor answers at")
}

// A listener that finds a problem in itself, and cannot open any stack, says so in
// words that are full of its name and addresses.
func TestErrorsInTheReportNameNoHost(t *testing.T) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	require.NoError(t, err)
	const secrets = "Store-7.example.com has 10.1.2.3:7001 and [fd00::17%eth2]:7001"
	var mux msgr.Mux
	mux.Handle(callIntroduce, answer(func(context.Context, *msgr.Conn, struct{}) (introduction, error) {
		r := healthy()
		r.Devices[0].Firmware, r.Devices[0].Ports[0].LID = "226.0.145.1", 4711
		r.Devices = append(r.Devices, Device{Name: "rocex0c42a1fffe123456", Error: secrets})
		host := Host{Kernel: "6.12.0-store-7", Devices: r.Devices}
		return introduction{Host: host, Findings: []Finding{{Problem, secrets, "Mend it."}}, Name: "store-7", Boot: string(boot)}, nil
	}))
	mux.Handle(callOpen, answer(func(context.Context, *msgr.Conn, opening) (uint16, error) { return 0, &msgr.RemoteError{Text: secrets} }))
	mux.Handle(callConclude, answer(func(context.Context, *msgr.Conn, PairReport) (none struct{}, _ error) { return none, nil }))
	addr, err := start(t, tcp.Stack{}, msgr.Config{Dispatcher: &mux}).Listen("127.0.0.1:0")
	require.NoError(t, err)

	report, err := Dial(t.Context(), addr.String(), noCard, nil)
	require.NoError(t, err)
	assert.Contains(t, report.Trials[0].Failure.Error, "[host] has [address]:7001 and [[address]]:7001")
	text := printed(t, report)
	assert.NotRegexp(t, `(?i)store-7|example|10\.[01]\.|fd00|fe80|eth2|a1fffe|LID\b`, text)
	assert.Contains(t, text, "firmware 226.0.145.1")
}

func TestTheTesterNoticesOneWrongByte(t *testing.T) {
	const badSize = 4097
	flip := func(data []byte) []byte {
		if len(data) == badSize {
			data = slices.Clone(data)
			data[badSize-1]++
		}
		return data
	}
	for step, faulty := range map[Step]msgr.DispatcherFunc{
		stepSend: func(ctx context.Context, m *msgr.Message) error {
			m.Data = flip(m.Data)
			return respond(ctx, m)
		},
		stepReceive: func(ctx context.Context, m *msgr.Message) error {
			var p probe
			_, err := binary.Decode(m.Front, binary.LittleEndian, &p)
			assert.NoError(t, err)
			return m.Reply(ctx, &msgr.Message{Data: flip(p.reply())})
		},
	} {
		stack := rdma.Stack{Provider: rdma.SHM}
		addr, err := start(t, stack, msgr.Config{Dispatcher: faulty}).Listen("127.0.0.1:0")
		require.NoError(t, err)
		_, failure := (&tester{messenger: start(t, stack, trialConfig()), target: addr}).run(t.Context())
		require.NotNil(t, failure)
		assert.Equal(t, []any{step, badSize, true}, []any{failure.Step, failure.Size, failure.Damaged})
	}
}

func TestRespondRefusesWhatIsNoProbe(t *testing.T) {
	assert.ErrorContains(t, respond(t.Context(), &msgr.Message{Front: []byte("short")}), "not a probe")
	assert.ErrorContains(t, respond(t.Context(), &msgr.Message{Front: bytes.Repeat([]byte{0xff}, 12)}), "at most 4 MiB")
}
