<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0"
         xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.gradwire</groupId>
    <artifactId>gradwire-parent</artifactId>
    <version>0.1.0-SNAPSHOT</version>
    <relativePath>../../pom.xml</relativePath>
  </parent>

  <artifactId>gradwire-dl4j</artifactId>
  <description>Data-parallel training for Deeplearning4j.</description>

  <properties>
    <module.name>io.gradwire.dl4j</module.name>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.gradwire</groupId>
      <artifactId>gradwire-training</artifactId>
    </dependency>
    <!-- So that setting GRADWIRE_SERVERS is all that it takes to train through servers. -->
    <dependency>
      <groupId>io.gradwire</groupId>
      <artifactId>gradwire-parameter-server</artifactId>
      <scope>runtime</scope>
    </dependency>
    <dependency>
      <groupId>org.deeplearning4j</groupId>
      <artifactId>deeplearning4j-nn</artifactId>
      <scope>provided</scope>
    </dependency>
    <dependency>
      <groupId>org.nd4j</groupId>
      <artifactId>nd4j-native</artifactId>
      <version>${dl4j.version}</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.nd4j</groupId>
      <artifactId>nd4j-native</artifactId>
      <version>${dl4j.version}</version>
      <classifier>${native.platform}</classifier>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.bytedeco</groupId>
      <artifactId>openblas</artifactId>
      <version>${openblas.version}</version>
      <classifier>${native.platform}</classifier>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.bytedeco</groupId>
      <artifactId>javacpp</artifactId>
      <version>${javacpp.version}</version>
      <classifier>${native.platform}</classifier>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <profiles>
    <!-- A quick build compiles no tests, so it has no test jar to depend on. -->
    <profile>
      <id>tests</id>
      <activation>
        <property>
          <name>!quick</name>
        </property>
      </activation>
      <dependencies>
        <dependency>
          <groupId>io.gradwire</groupId>
          <artifactId>gradwire-collectives</artifactId>
          <type>test-jar</type>
        </dependency>
        <dependency>
          <groupId>io.gradwire</groupId>
          <artifactId>gradwire-testkit</artifactId>
          <scope>test</scope>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
