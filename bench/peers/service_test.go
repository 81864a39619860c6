package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/asyncmsgr/asyncmsgr/bench/peers/storepb"
	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/systemtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// asProgram makes this test binary the command, in each process that a comparison starts.
const asProgram = "PEERS_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	m.Run()
}

func TestCompareStartsAPrimaryAndItsReplicas(t *testing.T) {
	program, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), program, strings.Fields("--suite services --systems grpc,tcp --rounds 1 --duration 10ms --json")...)
	cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1"), t.Output()
	output, err := cmd.Output()
	require.NoError(t, err)
	set, err := results.Read(bytes.NewReader(output))
	require.NoError(t, err)
	for _, system := range []results.Contender{results.GRPC, results.TCP} {
		result, _ := set.Find(system.At(results.ReplicatedPage))
		assert.Positive(t, result.CPUPerMsg, system)
	}
	assert.Equal(t, 4, bytes.Count(output, []byte(`"work":"replicated"`)))
}

func TestEachServiceRunsOnEachTransport(t *testing.T) {
	for contender, over := range map[results.Contender]*bench.Messenger{
		results.GRPC: nil, results.TCP: {Stack: tcp.Stack{}}, results.RDMA: {Stack: rdma.Stack{Provider: rdma.SHM}},
	} {
		for _, cell := range results.Services {
			t.Run(fmt.Sprint(contender, " ", cell), func(t *testing.T) {
				var replicas []string
				for cell.Work == results.Replicated && len(replicas) < 2 {
					replicas = append(replicas, systemtest.Serve(t, newService(cell.Work, nil, over)))
				}
				system, count := newService(cell.Work, replicas, over), int64(2*cell.Window)
				result, err := bench.Run(t.Context(), system, systemtest.Serve(t, system), bench.Workload{
					Size: cell.Size, Window: cell.Window, Dispatch: results.DispatchOf(cell.Work), Count: count, Warmup: -1,
				})
				require.NoError(t, err)
				assert.Equal(t, count, result.Messages)
				assert.Equal(t, contender, results.KeyOf(result).Contender)
				if cell.Work == results.Blocking {
					assert.GreaterOrEqual(t, result.P50, 0.99*float64(diskTime.Microseconds()), "the handler slept")
				}
			})
		}
	}
}

// A countingReplica adds up the bytes written to it, and answers a probe with its count.
type countingReplica struct {
	storepb.StoreClient
	bytes atomic.Uint64
}

func (r *countingReplica) Write(_ context.Context, request *storepb.WriteRequest, _ ...grpc.CallOption) (*storepb.WriteReply, error) {
	r.bytes.Add(uint64(len(request.GetData())))
	return &storepb.WriteReply{}, nil
}

func (r *countingReplica) Probe(_ context.Context, question *storepb.Tag, _ ...grpc.CallOption) (*storepb.Tag, error) {
	return &storepb.Tag{Tag: question.GetTag() + r.bytes.Load()}, nil
}

func TestAPrimaryWritesToAndAnswersForEveryReplica(t *testing.T) {
	primary := &store{replicas: []storepb.StoreClient{new(countingReplica), new(countingReplica)}}
	_, err := primary.Replicate(t.Context(), &storepb.WriteRequest{Data: make([]byte, 100)})
	require.NoError(t, err)
	answer, err := primary.Probe(t.Context(), &storepb.Tag{Tag: 7})
	require.NoError(t, err)
	assert.EqualValues(t, 7+2*100, answer.GetTag())

	_, err = new(store).Replicate(t.Context(), &storepb.WriteRequest{})
	assert.ErrorContains(t, err, "no --replica")
}
