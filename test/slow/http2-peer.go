// Go's own HTTP/2, with its default settings: `server`, or `client URL HOST CA_FILE`. It needs Go 1.24.
package main

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func onlyHTTP2() *http.Protocols {
	var protocols http.Protocols
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &protocols
}

func serve() {
	release := make(chan struct{})
	http.HandleFunc("/echo", func(response http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		response.Header().Set("Trailer", "Sum")
		response.Write(body)
		response.Header().Set("Sum", request.Trailer.Get("Sum"))
	})
	http.HandleFunc("/late", func(response http.ResponseWriter, request *http.Request) {
		fmt.Println("waiting", request.URL.RawQuery)
		<-release
		length, _ := io.Copy(io.Discard, request.Body)
		fmt.Fprint(response, length)
	})
	http.HandleFunc("/release", func(http.ResponseWriter, *http.Request) { close(release) })
	http.HandleFunc("/bytes", func(response http.ResponseWriter, request *http.Request) {
		response.Write(make([]byte, must(strconv.Atoi(request.URL.RawQuery))))
	})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Println("listening on", listener.Addr())
	log.Fatal((&http.Server{Protocols: onlyHTTP2()}).Serve(listener))
}

func call(url, host, caFile string) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(caFile)))
	client := http.Client{Transport: &http.Transport{Protocols: onlyHTTP2(), TLSClientConfig: &tls.Config{RootCAs: roots}}}
	send := func(method, path string, body io.Reader, trailer http.Header) *http.Response {
		request := must(http.NewRequest(method, url+path, body))
		request.Host, request.Trailer = host, trailer
		return must(client.Do(request))
	}
	echo := func(length int) {
		body, sum := make([]byte, length), strconv.Itoa(length)
		rand.Read(body)
		// A reader of unknown length, so that trailers can follow.
		response := send("POST", "/echo", io.MultiReader(bytes.NewReader(body)), http.Header{"Sum": {sum}})
		if !bytes.Equal(must(io.ReadAll(response.Body)), body) || response.Trailer.Get("Sum") != sum {
			log.Fatalf("the echo of %d bytes differs: %s, trailers %v", length, response.Status, response.Trailer)
		}
		fmt.Println("echoed over", response.Proto)
	}

	var callers sync.WaitGroup
	for range 20 {
		callers.Add(1)
		go func() {
			defer callers.Done()
			for _, length := range []int{1, 5, 16384, 70000, 1500000} {
				echo(length)
				send("GET", "/bytes?1000000", nil, nil).Body.Close()
			}
		}()
	}
	callers.Wait()
}

func main() {
	if os.Args[1] == "server" {
		serve()
	} else {
		call(os.Args[2], os.Args[3], os.Args[4])
	}
}
