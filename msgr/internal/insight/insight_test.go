package insight

import (
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
)

func TestAFaultIsNewsOnceForAsLongAsItLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var faults Faults[int]
		assert.True(t, faults.IsNews(0))
		for range 10 {
			time.Sleep(faultMemory / 2)
			assert.False(t, faults.IsNews(0))
		}
		for fault := range 2 * maxFaults {
			faults.IsNews(fault)
		}
		assert.Len(t, faults.seenAt, maxFaults)

		time.Sleep(faultMemory)
		assert.True(t, faults.IsNews(0))
		assert.Len(t, faults.seenAt, 1)
	})
}

func TestOneKindOfWarningSilencesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := NewLog(zerolog.New(&out))
		for range 600 {
			log.Warn().Msg("often")
			log.Info().Msg("routine")
			time.Sleep(time.Second / 10)
		}
		log.Error().Msg("rare")
		for message, want := range map[string]int{"often": burst + 5, "routine": 600, "rare": 1} {
			assert.Equal(t, want, strings.Count(out.String(), message), message)
		}

		out.Reset()
		for i := range 10 * maxKinds {
			log.Warn().Msg(strconv.Itoa(i))
		}
		assert.Less(t, strings.Count(out.String(), "\n"), maxKinds+burst)
	})
}

func TestFindingARowAllocatesNothing(t *testing.T) {
	table, method := NewTable(1, nil), []byte("/a.service.with.a.long.name.Store/Read")
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		table.Row(1, nil, true)[0].Took.Add(time.Second)
		table.Row(FirstRPC, Method(uint16(FirstRPC), method), true)[0].Took.Add(time.Second)
	}))
}
