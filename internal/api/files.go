package api

var fileRoutes []route
