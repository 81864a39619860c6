package bench

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzParseTask(f *testing.F) {
	seed := make([]byte, taskLen)
	task{tag: 7, reply: maxReply, fromFile: true, compute: 1, block: 2}.put(seed)
	f.Add(seed)
	f.Add(seed[1:])
	f.Add(make([]byte, taskLen))
	f.Fuzz(func(t *testing.T, request []byte) {
		parsed, err := parseTask(request)
		if err != nil {
			return
		}
		require.True(t, parsed.reply >= tagLen && parsed.reply <= maxReply, parsed.reply)
		again := make([]byte, taskLen)
		parsed.put(again)
		require.Equal(t, request[:taskLen], again)
	})
}

func TestOneRequestInSoManyBlocks(t *testing.T) {
	load, blocked := Load{Block: 9, BlockEvery: 50}, 0
	for tag := range Tag(100_000) {
		blocked += int(load.task(tag).block / 9)
	}
	assert.InEpsilon(t, 2000, blocked, 0.1)
	assert.Zero(t, Load{Block: 9, BlockEvery: 1, Compute: 9}.task(probeCPU).block)
}

func TestAReplyIsReadFromTheFile(t *testing.T) {
	var s store
	request, replies := make([]byte, taskLen), map[string]bool{}
	task{reply: KiB, fromFile: true}.put(request)
	for range 5 {
		reply, err := s.answer(request, nil)
		require.NoError(t, err)
		replies[string(reply)] = true
	}
	assert.Greater(t, len(replies), 1, "each is from another place")
	require.NoError(t, s.close())
	assert.NoFileExists(t, s.file.Name())
}

func TestALoadArrivesAsAPoissonProcess(t *testing.T) {
	const count = 10_000
	arrivals := (&run{Workload: Workload{Rate: 1000, Load: Load{Name: "any"}}}).newArrivals()
	last, long := arrivals.start, 0
	for range count {
		due := arrivals.next()
		if time.Duration(due-last) > time.Millisecond {
			long++
		}
		last = due
	}
	assert.InEpsilon(t, count*time.Millisecond, time.Duration(last-arrivals.start), 0.05)
	assert.InDelta(t, 0.368, float64(long)/count, 0.02, "1/e of the gaps exceed the mean")
}
