package wrlog_test

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/wrlog"
)

var sample = wrlog.Dump{
	Provider: "verbs", Device: "mlx5_0", Clock: wrlog.ClockCard, Capacity: 4096,
	Entries: []wrlog.Entry{
		{Seq: 7, QueuePair: 17, Opcode: wrlog.OpSend, ID: 4, Bytes: 64, Unsignalled: true,
			Posted: 1000, Polled: 6000, DevicePosted: 71000, DevicePolled: 76000, PostToPoll: 5000},
		{Seq: 8, QueuePair: 17, Opcode: wrlog.OpSend, ID: 5, Bytes: 64,
			Posted: 2000, Polled: 6000, DevicePosted: 72000, DeviceCompleted: 74500, DevicePolled: 76000, PostToPoll: 4000, CQWait: new(1500 * time.Nanosecond)},
		{Seq: 9, QueuePair: 17, Opcode: wrlog.OpRecv, ID: 1, Error: "flushed",
			Posted: 500, Polled: 9000, DevicePosted: 70500, DevicePolled: 79000, PostToPoll: 8500},
	},
}

func ExampleDump_WriteTable() {
	_ = sample.WriteTable(os.Stdout)
	// Output:
	// work requests on mlx5_0 (provider verbs): 3 of at most 4096 entries; device clock: card
	//   SEQ  QP  OPCODE  ID  BYTES  POSTED µs  POLLED µs  DEVICE POSTED µs  COMPLETED  POLLED  POST-TO-POLL µs  CQ WAIT µs
	//     7  17    send   4     64      1.000      6.000            71.000          -  76.000            5.000           -  unsignalled
	//     8  17    send   5     64      2.000      6.000            72.000     74.500  76.000            4.000       1.500
	//     9  17    recv   1      0      0.500      9.000            70.500          -  79.000            8.500           -  flushed
}

func ExampleDump_WriteSummary() {
	_ = sample.WriteSummary(os.Stdout)
	// Output:
	// work requests on mlx5_0 (provider verbs): 3 of at most 4096 entries; device clock: card
	//             OPCODE  COUNT  POST-TO-POLL µs P50    P90    P99    MAX  CQ WAIT µs P50    P90    P99    MAX
	//               send      1                4.000  4.000  4.000  4.000           1.500  1.500  1.500  1.500
	//   unsignalled send      1                5.000  5.000  5.000  5.000               -      -      -      -
}

func TestJSONLeavesOutWhatIsUnknown(t *testing.T) {
	text, err := json.Marshal(sample.Entries[0])
	require.NoError(t, err)
	assert.JSONEq(t, `{"seq": 7, "queue_pair": 17, "opcode": "send", "id": 4, "bytes": 64, "unsignalled": true,
		"posted_ns": 1000, "polled_ns": 6000, "device_posted_ns": 71000, "device_polled_ns": 76000, "post_to_poll_ns": 5000}`, string(text))

	text, err = json.Marshal(sample)
	require.NoError(t, err)
	var decoded wrlog.Dump
	require.NoError(t, json.Unmarshal(text, &decoded))
	assert.Equal(t, sample, decoded)
}

func TestPercentiles(t *testing.T) {
	var dump wrlog.Dump
	for i := 200; i > 0; i-- {
		dump.Entries = append(dump.Entries, wrlog.Entry{Opcode: wrlog.OpRead, PostToPoll: time.Duration(i)})
	}
	assert.Equal(t, []wrlog.Summary{{
		Opcode:     wrlog.OpRead,
		PostToPoll: wrlog.Percentiles{Count: 200, P50: 100, P90: 180, P99: 198, Max: 200},
	}}, dump.Summarize())
}

type keeper struct {
	msgr.Network
	dumps []wrlog.Dump
}

func (k *keeper) WorkRequestLogs() []wrlog.Dump { return k.dumps }
func (k *keeper) ClearWorkRequestLogs()         { k.dumps = nil }

type wrapper struct {
	msgr.Network
	inner []msgr.Network
}

func (w wrapper) Unwrap() []msgr.Network { return w.inner }

func TestReadLooksInsideNetworks(t *testing.T) {
	a, b := wrlog.Dump{Device: "a"}, wrlog.Dump{Device: "b"}
	network := wrapper{inner: []msgr.Network{
		&keeper{dumps: []wrlog.Dump{a}},
		struct{ msgr.Network }{},
		wrapper{inner: []msgr.Network{&keeper{dumps: []wrlog.Dump{b}}}},
	}}
	assert.Equal(t, []wrlog.Dump{a, b}, wrlog.Read(network))
	wrlog.Clear(network)
	assert.Empty(t, wrlog.Read(network))
}
