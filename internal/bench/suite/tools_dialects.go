package suite

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

var errNoFigures = errors.New("it has no figures")

// figuresAt returns the figures of count messages that moved at a rate.
func figuresAt(count, rate float64, cell results.Cell) (bench.Figures, error) {
	if !(count >= 1 && count < 1e15 && rate > 1e-6 && rate < 1e15) {
		return bench.Figures{}, fmt.Errorf("%v messages at %v a second make no sense", count, rate)
	}
	return bench.Figures{Messages: int64(count), Seconds: count / rate, MsgsPerSec: rate, BytesPerSec: rate * float64(cell.Size)}, nil
}

// lastRow returns the last line of output that has only numbers, at least n of them.
func lastRow(output string, n int) ([]float64, error) {
lines:
	for _, line := range slices.Backward(strings.Split(output, "\n")) {
		var row []float64
		for field := range strings.FieldsSeq(strings.ReplaceAll(line, ",", " ")) {
			x, err := strconv.ParseFloat(field, 64)
			if err != nil || !(x >= 0) || math.IsInf(x, 0) {
				continue lines
			}
			row = append(row, x)
		}
		if len(row) >= n {
			return row, nil
		}
	}
	return nil, errNoFigures
}

func ucxCommands(r toolRound) (program string, server, client []string) {
	count, _ := strconv.Atoi(r.count)
	client = []string{r.host, "-p", r.port, "-s", strconv.Itoa(int(r.Size)), "-n", r.count, "-w", strconv.Itoa(count/4 + 1), "-f", "-v"}
	if r.Window == 1 {
		client = append(client, "-t", "tag_lat")
	} else {
		client = append(client, "-t", "tag_bw", "-O", strconv.Itoa(r.Window))
	}
	return "ucx_perftest", []string{"-p", r.port}, client
}

// parseUCX reads: iterations; median, recent and overall latency; recent and
// overall bandwidth; recent and overall rate. A latency test counts each
// direction as a message, so its times are doubled and its rate halved.
func parseUCX(output string, cell results.Cell) (bench.Figures, error) {
	row, err := lastRow(output, 8)
	if err != nil {
		return bench.Figures{}, err
	}
	if cell.Window > 1 {
		return figuresAt(row[0], row[7], cell)
	}
	figures, err := figuresAt(row[0], row[7]/2, cell)
	figures.P50 = 2 * row[1]
	return figures, err
}

func wholeSeconds(d time.Duration) string { return strconv.Itoa(int(math.Ceil(d.Seconds()))) }

func iperfCommands(r toolRound) (program string, server, client []string) {
	// It runs for whole seconds, and writes at most 1 MiB at a time.
	seconds, length := wholeSeconds(r.duration), strconv.Itoa(int(min(r.Size, bench.MiB)))
	return "iperf3", []string{"--server", "--one-off", "--bind", r.host, "--port", r.port},
		[]string{"--client", r.host, "--port", r.port, "--time", seconds, "--length", length, "--json"}
}

func parseIperf(output string, cell results.Cell) (bench.Figures, error) {
	var report struct {
		Error string `json:"error"`
		End   struct {
			Received struct{ Bytes, Seconds float64 } `json:"sum_received"`
		} `json:"end"`
	}
	if err := json.Unmarshal([]byte(output), &report); err != nil {
		return bench.Figures{}, err
	}
	if report.Error != "" {
		return bench.Figures{}, errors.New(report.Error)
	}
	count := report.End.Received.Bytes / float64(cell.Size)
	return figuresAt(count, count/report.End.Received.Seconds, cell)
}

func sockperfCommands(r toolRound) (program string, server, client []string) {
	// Both ends spin on a socket that never blocks. It runs for whole seconds.
	shared := []string{"--tcp", "--ip", r.host, "--port", r.port, "--nonblocked", "--timeout", "0"}
	return "sockperf", slices.Concat([]string{"server"}, shared),
		slices.Concat([]string{"ping-pong"}, shared, []string{"--msg-size", strconv.Itoa(int(r.Size)), "--time", wholeSeconds(r.duration), "--full-rtt"})
}

var sockperfReport = regexp.MustCompile(`(?s)\[Valid Duration] RunTime=([\d.]+) sec;[^\n]*ReceivedMessages=(\d+)` +
	`.*<MAX> observation = *([\d.]+).*99\.900 = *([\d.]+).*99\.000 = *([\d.]+).*50\.000 = *([\d.]+)`)

// parseSockperf reads the part of the run that follows its warm-up: the seconds, the
// replies, and the longest round trip and three percentiles in microseconds.
func parseSockperf(output string, cell results.Cell) (bench.Figures, error) {
	match := sockperfReport.FindStringSubmatch(output)
	if match == nil {
		return bench.Figures{}, errNoFigures
	}
	row, err := lastRow(strings.Join(match[1:], " "), 6)
	if err != nil {
		return bench.Figures{}, err
	}
	figures, err := figuresAt(row[1], row[1]/row[0], cell)
	figures.Max, figures.P999, figures.P99, figures.P50 = row[2], row[3], row[4], row[5]
	return figures, err
}

func perftestCommands(r toolRound) (program string, server, client []string) {
	program, server = "ib_send_lat", []string{"-p", r.port, "-s", strconv.Itoa(int(r.Size)), "-n", r.count, "-F"}
	if r.Window > 1 {
		program, server = "ib_send_bw", append(server, "-t", strconv.Itoa(r.Window))
	}
	if r.device != "" {
		server = append(server, "-d", r.device)
	}
	return program, server, append(slices.Clone(server), r.host)
}

var perftestColumn = regexp.MustCompile(`#\w+|\[[^]]+]`)

// parsePerftest reads the table of ib_send_bw: bytes, iterations, peak and average
// MiB a second, and millions of messages a second. Or that of ib_send_lat: bytes,
// iterations, and the least, greatest, median and mean half round trip, ending
// with the 99th and 99.9th percentiles.
func parsePerftest(output string, cell results.Cell) (bench.Figures, error) {
	_, table, _ := strings.Cut(output, "#bytes")
	heading, _, _ := strings.Cut(table, "\n")
	columns := 1 + len(perftestColumn.FindAllString(heading, -1))
	if columns < 5 || cell.Window == 1 && columns < 8 {
		return bench.Figures{}, errNoFigures
	}
	row, err := lastRow(table, columns)
	if err != nil {
		return bench.Figures{}, err
	}
	if cell.Window > 1 {
		return figuresAt(row[1], row[4]*1e6, cell)
	}
	figures, err := figuresAt(row[1], 1e6/(2*row[5]), cell)
	figures.P50, figures.P99, figures.P999, figures.Max = 2*row[4], 2*row[columns-2], 2*row[columns-1], 2*row[3]
	return figures, err
}
