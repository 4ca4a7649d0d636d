/* global document, location */
// The apps are behind the same listener as this page, whichever that is.
for (const link of document.links) link.port = location.port;
